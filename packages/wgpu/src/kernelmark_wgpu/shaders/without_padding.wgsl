// A float32 copy of v, with zeros beyond each sequence's length. A thread takes one value.

@compute @workgroup_size(THREADS)
fn main(place: Place) {
    let at = enter(place) * THREADS + me;
    let row = at / COLUMNS;
    if row < BATCH * HEADS * LENGTH {
        out[at] = select(0.0, f32(x[at]), row % LENGTH < lengths[row / LENGTH / HEADS]);
    }
}
