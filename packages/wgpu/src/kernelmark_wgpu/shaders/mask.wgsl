// A query sees a span of BEHIND blocks up to its own, and AHEAD keys after itself. Where the mask is STRIPED, it also
// sees one earlier block in every STRIDE. kernelmark/workloads/mask_pattern.py puts every mask in this form.

const HIDDEN = -1e30;  // the logit of a masked key; WGSL has no infinities

fn stripe_offset(head: i32) -> i32 {
    return head % LAYOUTS * SHIFT + 1;
}

fn span_start(position: i32) -> i32 {
    return (position / BLOCK - BEHIND + 1) * BLOCK;
}

// The scaled logits, in base 2, of four keys from `key` on.
fn masked(scores: vec4f, head: i32, position: i32, key: i32, count: i32) -> vec4f {
    let keys = key + vec4(0, 1, 2, 3);
    var seen = keys >= vec4(span_start(position));
    if STRIPED {
        seen |= (keys / BLOCK + stripe_offset(head)) % STRIDE == vec4(0);
    }
    seen &= keys < vec4(min(count, position + AHEAD + 1));
    return select(vec4(HIDDEN), scores * (SCALE * 1.4426950408889634), seen);
}

// The first key from `key` on that a query at `position` or later may see.
fn next_visible(head: i32, position: i32, key: i32) -> i32 {
    if STRIPED {
        let here = key / BLOCK;
        let stripe = here + (STRIDE - (here + stripe_offset(head)) % STRIDE) % STRIDE;
        return max(key, min(stripe, position / BLOCK - BEHIND + 1) * BLOCK);
    }
    return max(key, span_start(position));
}

// Unnormalised weights. In a row that has seen no key yet the peak is HIDDEN too, and they are still zero.
fn weigh(logits: vec4f, peak: f32) -> vec4f {
    return select(vec4f(), exp2(logits - peak), logits > vec4(HIDDEN));
}

fn largest(x: vec4f) -> f32 {
    return max(max(x.x, x.y), max(x.z, x.w));
}
