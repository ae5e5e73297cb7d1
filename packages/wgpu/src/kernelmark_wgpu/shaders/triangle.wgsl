// The lower triangle of x xᵀ, for x of SIZE rows and DEPTH quads, with the depth cut into SPLITS parts.
//
// A team takes one square tile of one part. A workgroup is a square patch of teams, which find each other's rows in
// the cache. Neighbouring workgroups take the same part, for the same reason.

const SIDE = (SIZE + PATCH * ROWS - 1) / (PATCH * ROWS);
const PATCHES = SIDE * (SIDE + 1) / 2;
const PART = (DEPTH + SPLITS * LANES - 1) / (SPLITS * LANES) * LANES;

// The row and column of a triangle's nth cell.
fn cell(n: i32) -> vec2i {
    var row = i32(sqrt(2 * f32(n) + 0.25) - 0.5);
    row += i32((row + 1) * (row + 2) / 2 <= n) - i32(row * (row + 1) / 2 > n);  // the root may be off by one
    return vec2(row, n - row * (row + 1) / 2);
}

@compute @workgroup_size(THREADS)
fn main(place: Place) {
    let number = enter(place);
    if number >= WORKGROUPS {
        return;
    }
    let sheet = number / PATCHES;  // one part of one matrix
    let team = me / LANES;
    let corner = (cell(number % PATCHES) * PATCH + vec2(team / PATCH, team % PATCH)) * ROWS;
    let needed = corner.y <= corner.x && corner.x < SIZE;
    let top = sheet / SPLITS * SIZE;
    let start = sheet % SPLITS * PART;
    let quads = vec2(start, select(start, min(start + PART, DEPTH), needed));

    var share = dots(top + vec2(corner.x, SIZE), top + vec2(corner.y, SIZE), quads);
    for (var n = 0; n < SHARE; n++) {  // unroll
        let at = n * LANES + me % LANES;
        let row = corner.x + at / QUADS;
        let quad = corner.y / 4 + at % QUADS;
        if needed && at < ROWS * QUADS && row < SIZE && 4 * quad <= row {
            store_out(sheet * SIZE + row, quad, share[n]);
        }
    }
}
