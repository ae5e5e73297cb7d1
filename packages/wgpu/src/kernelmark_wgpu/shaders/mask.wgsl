// Every mask is a window of BEHIND keys up to a query's own and AHEAD after it. SPARSE thins that to blocks.

const HIDDEN = -1e30;  // the logit of a masked key; WGSL has no infinities

fn stripe_offset(head: i32) -> i32 {
    return head % LAYOUTS * max(1, STRIDE / LAYOUTS) + 1;
}

// The scaled logits, in base 2, of four keys from `key` on.
fn masked(scores: vec4f, head: i32, position: i32, key: i32, count: i32) -> vec4f {
    let keys = key + vec4(0, 1, 2, 3);
    var seen = (keys < vec4(min(count, position + AHEAD + 1))) & (keys > vec4(position - BEHIND));
    if SPARSE {
        let blocks = keys / BLOCK;
        seen &= (position / BLOCK - blocks < vec4(LOCAL)) | ((blocks + stripe_offset(head)) % STRIDE == vec4(0));
    }
    return select(vec4(HIDDEN), scores * (SCALE * 1.4426950408889634), seen);
}

// The first key from `key` on that a query at `position` or later may see.
fn next_visible(head: i32, position: i32, key: i32) -> i32 {
    if SPARSE {
        let here = key / BLOCK;
        let stripe = here + (STRIDE - (here + stripe_offset(head)) % STRIDE) % STRIDE;
        return max(key, min(stripe, position / BLOCK - LOCAL + 1) * BLOCK);
    }
    return max(key, position - BEHIND + 1);
}

// Unnormalised weights. In a row that has seen no key yet the peak is HIDDEN too, and they are still zero.
fn weigh(logits: vec4f, peak: f32) -> vec4f {
    return select(vec4f(), exp2(logits - peak), logits > vec4(HIDDEN));
}

fn largest(x: vec4f) -> f32 {
    return max(max(x.x, x.y), max(x.z, x.w));
}
