// A float32 copy of q or k, with the newest QUERIES rows of each head rotated. A thread takes one pair.

@compute @workgroup_size(THREADS)
fn main(place: Place) {
    let number = enter(place) * THREADS + me;
    let row = number / PAIRS;
    let pair = number % PAIRS;
    if row >= BATCH * HEADS * LENGTH {
        return;
    }
    let count = lengths[row / LENGTH / HEADS];
    let position = row % LENGTH + select(0, count - QUERIES, IS_QUERY);
    let at = 2 * PAIRS * row + select(vec2(pair, pair + PAIRS), vec2(2 * pair, 2 * pair + 1), INTERLEAVED);
    var turn = vec2f(1, 0);
    if position >= count - QUERIES {
        turn = vec2(f32(cosines[position * PAIRS + pair]), f32(sines[position * PAIRS + pair]));
    }
    let a = f32(x[at.x]);
    let b = f32(x[at.y]);
    out[at.x] = a * turn.x - b * turn.y;
    out[at.y] = a * turn.y + b * turn.x;
}
