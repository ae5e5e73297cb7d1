// Read a whole array, which pushes everything else out of the caches and leaves no line there to write back.

@compute @workgroup_size(THREADS)
fn main(place: Place) {
    let row = enter(place) * THREADS + me;
    if row < LENGTH && any(load_out(row, 0) != vec4f()) {  // never, but the compiler can't know
        store_out(row, 0, vec4f());
    }
}
