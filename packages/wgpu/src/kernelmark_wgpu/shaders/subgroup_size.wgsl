// The widest team, up to 32, whose shuffles reach the threads that lanes_subgroup.wgsl expects them to. wgpu doesn't
// report the size of a subgroup, and WGSL doesn't promise which threads form one.

@compute @workgroup_size(THREADS)
fn main(place: Place, @builtin(subgroup_size) size: u32) {
    var lanes = 1u;
    for (var level = 0; level < 5; level++) {  // unroll
        const reach = 1u << u32(level);
        let partner = subgroupShuffleXor(place.index, reach % size);
        if lanes == reach && partner == (place.index ^ reach) {
            lanes *= 2;
        }
    }
    out[place.index] = i32(lanes);
}
