// A symmetric matrix from the parts of its lower triangle. A thread takes a 4 × 4 block, and transposes it if need be.

const SIDE = (SIZE + 3) / 4;

@compute @workgroup_size(THREADS)
fn main(place: Place) {
    let number = enter(place) * THREADS + me;
    if number >= MATRICES * SIDE * SIDE {
        return;
    }
    let item = number / (SIDE * SIDE);
    let down = number / SIDE % SIDE;
    let across = number % SIDE;

    var sums: mat4x4f;
    for (var sheet = item * SPLITS; sheet < (item + 1) * SPLITS; sheet++) {
        for (var n = 0; n < 4; n++) {  // unroll
            sums[n] += load_partials(sheet * SIZE + min(4 * max(down, across) + n, SIZE - 1), min(down, across));
        }
    }
    if across > down {
        sums = transpose(sums);
    }
    for (var n = 0; n < 4; n++) {  // unroll
        if 4 * down + n < SIZE {
            store_out(item * SIZE + 4 * down + n, across, sums[n]);
        }
    }
}
