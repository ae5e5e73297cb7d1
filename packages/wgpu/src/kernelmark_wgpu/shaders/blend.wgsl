// ROWS rows of weights × v, summed in registers over blocks of KEYS keys. Only one block's weights exist at a time.
//
// Each of a workgroup's TEAMS teams supplies the weights of four keys, and owns SPAN quads of every output row. Values
// wider than that are cut into STRIPS strips, with a workgroup each.

const KEYS = 4 * TEAMS;
const PITCH = TEAMS + 1;  // keeps the rows in different banks
const ROW_BLOCKS = (QUERIES + ROWS - 1) / ROWS;

var<workgroup> weights: array<vec4f, ROWS * PITCH>;
var<private> outputs: array<vec4f, ROWS * SPAN>;

struct Task {
    item: i32,  // batch × heads + head
    row: i32,  // the first
    rows: i32,
    quad: i32,  // this team's first
}

// The last rows come first, since under a causal mask they have the most to do.
fn task_of(number: i32) -> Task {
    let row = (ROW_BLOCKS - 1 - number / STRIPS % ROW_BLOCKS) * ROWS;
    let quad = number % STRIPS * SPAN * TEAMS + me / LANES;
    return Task(number / STRIPS / ROW_BLOCKS, row, min(ROWS, QUERIES - row), quad);
}

// Add the block whose values are the first `keys` rows of v from `top`. Any later key must weigh nothing.
fn blend(task: Task, top: i32, keys: i32) {
    for (var four = me % LANES; 4 * four < min(keys, KEYS); four += LANES) {
        let row = top + min(4 * four + vec4(0, 1, 2, 3), vec4(keys - 1));
        var values: array<mat4x4f, SPAN>;
        for (var s = 0; s < SPAN; s++) {  // unroll
            let quad = min(task.quad + s * TEAMS, WIDTH - 1);
            values[s] = mat4x4f(load_v(row.x, quad), load_v(row.y, quad), load_v(row.z, quad), load_v(row.w, quad));
        }
        for (var r = 0; r < ROWS; r++) {  // unroll
            let weight = weights[r * PITCH + four];
            for (var s = 0; s < SPAN; s++) {  // unroll
                outputs[r * SPAN + s] = add_weighted(outputs[r * SPAN + s], values[s], weight);
            }
        }
    }
}

fn finish(task: Task) {
    var share: array<vec4f, OUTPUT_SHARE>;
    for (var r = 0; r < ROWS; r++) {  // unroll
        for (var s = 0; s < SPAN; s++) {  // unroll
            const n = r * SPAN + s;
            share[n / LANES] = collect(share[n / LANES], outputs[n], n);
        }
    }
    for (var n = 0; n < OUTPUT_SHARE; n++) {  // unroll
        let at = n * LANES + me % LANES;
        let quad = task.quad + at % SPAN * TEAMS;
        if at / SPAN < task.rows && quad < WIDTH {
            store_out(task.item * QUERIES + task.row + at / SPAN, quad, share[n]);
        }
    }
}
