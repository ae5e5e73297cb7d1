// wgpu doesn't report the size of a subgroup, so ask a shader.

@compute @workgroup_size(64)
fn main(place: Place, @builtin(subgroup_size) size: u32) {
    if place.index == 0 {
        out[0] = i32(size);
    }
}
