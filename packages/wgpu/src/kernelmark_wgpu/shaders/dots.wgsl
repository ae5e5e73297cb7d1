// The dot products of ROWS rows of `left` with 4 × QUADS rows of `right`, all in registers.
//
// A team's lanes run along the rows, so their vector loads are contiguous and nothing passes through workgroup memory.
// In the end each lane holds SHARE quads of the tile: its nth is number n × LANES + lane, counted row by row.

// Each argument is a range, from x up to y. Rows past their range repeat its last one, which spares the loop a branch.
fn dots(lefts: vec2i, rights: vec2i, quads: vec2i) -> array<vec4f, SHARE> {
    var sums: array<vec4f, ROWS * QUADS>;
    for (var quad = quads.x + me % LANES; quad < quads.y; quad += LANES) {
        var columns: array<mat4x4f, QUADS>;
        for (var c = 0; c < QUADS; c++) {  // unroll
            let row = min(rights.x + 4 * c + vec4(0, 1, 2, 3), vec4(rights.y - 1));
            columns[c] = transpose(mat4x4f(
                load_right(row.x, quad), load_right(row.y, quad), load_right(row.z, quad), load_right(row.w, quad)
            ));
        }
        for (var r = 0; r < ROWS; r++) {  // unroll
            let row = load_left(min(lefts.x + r, lefts.y - 1), quad);
            for (var c = 0; c < QUADS; c++) {  // unroll
                sums[r * QUADS + c] = add_weighted(sums[r * QUADS + c], columns[c], row);
            }
        }
    }
    var share: array<vec4f, SHARE>;
    for (var r = 0; r < ROWS; r++) {  // unroll
        for (var c = 0; c < QUADS; c++) {  // unroll
            const n = r * QUADS + c;
            share[n / LANES] = collect(share[n / LANES], sums[n], n);
        }
    }
    return share;
}
