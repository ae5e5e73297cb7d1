// Attention with an online softmax, stepping from one visible block of keys to the next. No logit reaches memory.

var<workgroup> factors: array<f32, ROWS>;

fn rescale() {
    for (var r = 0; r < ROWS; r++) {  // unroll
        let factor = factors[r];
        for (var s = 0; s < SPAN; s++) {  // unroll
            outputs[r * SPAN + s] *= factor;
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(place: Place) {
    let number = enter(place);
    if number >= WORKGROUPS {
        return;
    }
    let task = task_of(number);
    let head = task.item % HEADS;
    let team = me / LANES;
    let count = lengths[task.item / HEADS];
    let position = count - QUERIES + task.row;
    let end = min(count, position + task.rows + AHEAD);
    let top = task.item / GROUP * CAPACITY;
    let mine = me * PITCH + vec2(0, select(0, TEAMS, me < ROWS));  // thread r keeps row r's softmax
    var peak = HIDDEN;
    var total = 0.0;

    for (var start = next_visible(head, position, 0); start < end; start = next_visible(head, position, start + KEYS)) {
        let key = start + 4 * team;
        let quads = vec2(0, select(0, DEPTH, key < end));
        var share = dots(task.item * QUERIES + vec2(task.row, QUERIES), top + vec2(key, count), quads);
        for (var n = 0; n < SHARE; n++) {  // unroll
            let r = n * LANES + me % LANES;
            if r < ROWS {
                weights[r * PITCH + team] = masked(share[n], head, position + r, key, end);
            }
        }
        workgroupBarrier();

        let before = peak;
        for (var at = mine.x; at < mine.y; at += 4) {
            for (var n = 0; n < 4; n++) {  // unroll
                peak = max(peak, largest(weights[at + n]));
            }
        }
        let factor = exp2(before - peak);
        var added = vec4f();
        for (var at = mine.x; at < mine.y; at += 4) {
            for (var n = 0; n < 4; n++) {  // unroll
                let weight = weigh(weights[at + n], peak);
                weights[at + n] = weight;
                added += weight;
            }
        }
        total = total * factor + dot(added, vec4f(1));
        if me < ROWS {
            factors[me] = factor;
        }
        workgroupBarrier();

        rescale();
        blend(task, top + start, end - start);
        workgroupBarrier();
    }

    if me < ROWS {
        factors[me] = 1 / max(total, 0.5);  // the total is at least 1, unless no key is visible
    }
    workgroupBarrier();
    rescale();
    finish(task);
}
