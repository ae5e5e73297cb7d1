// The middle pass of unfused attention: a workgroup turns one row of scores into weights, in place.

const WIDTH = (CAPACITY + 3) / 4;

var<workgroup> parts: array<vec2f, THREADS>;  // a peak, and the total weight under it

fn merged(a: vec2f, b: vec2f) -> vec2f {
    let peak = max(a.x, b.x);
    return vec2(peak, a.y * exp2(a.x - peak) + b.y * exp2(b.x - peak));
}

@compute @workgroup_size(THREADS)
fn main(place: Place) {
    let row = enter(place);
    if row >= WORKGROUPS {
        return;
    }
    let head = row / QUERIES % HEADS;
    let count = lengths[row / QUERIES / HEADS];
    let position = count - QUERIES + row % QUERIES;

    var part = vec2(HIDDEN, 0.0);
    for (var quad = me; quad < WIDTH; quad += THREADS) {
        let logits = masked(load_out(row, quad), head, position, 4 * quad, count);
        let peak = largest(logits);
        part = merged(part, vec2(peak, dot(weigh(logits, peak), vec4f(1))));
    }
    parts[me] = part;
    workgroupBarrier();
    for (var reach = THREADS / 2; reach > 0; reach /= 2) {
        if me < reach {
            parts[me] = merged(parts[me], parts[me + reach]);
        }
        workgroupBarrier();
    }
    let whole = parts[0];
    for (var quad = me; quad < WIDTH; quad += THREADS) {
        let logits = masked(load_out(row, quad), head, position, 4 * quad, count);
        store_out(row, quad, weigh(logits, whole.x) / max(whole.y, 0.5));
    }
}
