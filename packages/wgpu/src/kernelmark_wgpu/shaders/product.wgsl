// The references' general product, a b or a bᵀ, as WebGPU libraries write it: a workgroup stages 32 × 32 tiles of both
// in its memory with vector loads, and each of its 8 × 8 threads sums a 4 × 4 block in registers.
// GROUP matrices of a in a row share one of b.

const TILE = 32;
const PITCH = 9;  // quads in a staged row, and one more to spread the banks
const DOWN = (M + TILE - 1) / TILE;
const ACROSS = (N + TILE - 1) / TILE;

var<workgroup> a_tile: array<vec4f, TILE * PITCH>;
var<workgroup> b_tile: array<vec4f, TILE * PITCH>;

// A thread's block, after four more terms of each sum.
fn advanced(before: mat4x4f, y: i32, x: i32, quad: i32) -> mat4x4f {
    var values: mat4x4f;
    for (var n = 0; n < 4; n++) {  // unroll
        values[n] = b_tile[select((4 * quad + n) * PITCH + x, (8 * n + x) * PITCH + quad, TRANSPOSED)];
    }
    if TRANSPOSED {
        values = transpose(values);
    }
    var sums: mat4x4f;
    for (var n = 0; n < 4; n++) {  // unroll
        sums[n] = add_weighted(before[n], values, a_tile[(4 * y + n) * PITCH + quad]);
    }
    return sums;
}

@compute @workgroup_size(64)
fn main(place: Place) {
    let number = enter(place);
    if number >= WORKGROUPS {
        return;
    }
    let item = number / (DOWN * ACROSS);
    let top = number / ACROSS % DOWN * TILE;
    let side = number % ACROSS * TILE;
    let y = me / 8;
    let x = me % 8;
    let b_size = select(vec2(K, N), vec2(N, K), TRANSPOSED);

    var sums: mat4x4f;
    for (var k = 0; k < K; k += TILE) {
        let b_corner = select(vec2(k, side), vec2(side, k), TRANSPOSED);
        for (var n = 0; n < 4; n++) {  // unroll
            let r = 8 * n + y;
            var a_quad = vec4f();
            var b_quad = vec4f();
            if top + r < M && k + 4 * x < K {
                a_quad = load_a(item * M + top + r, k / 4 + x);
            }
            if all(b_corner + vec2(r, 4 * x) < b_size) {
                b_quad = load_b(item / GROUP * b_size.x + b_corner.x + r, b_corner.y / 4 + x);
            }
            a_tile[r * PITCH + x] = a_quad;
            b_tile[select(r, r % 4 * 8 + r / 4, TRANSPOSED) * PITCH + x] = b_quad;  // threads read neighbouring rows
        }
        workgroupBarrier();
        for (var quad = 0; quad < 8; quad += 2) {
            sums = advanced(advanced(sums, y, x, quad), y, x, quad + 1);
        }
        workgroupBarrier();
    }
    for (var n = 0; n < 4; n++) {  // unroll
        if top + 4 * y + n < M && side + 4 * x < N {
            store_out(item * M + top + 4 * y + n, side / 4 + x, sums[n]);
        }
    }
}
