// The causal mask and the decay.

// WGSL allows log2 an absolute error of 2⁻²¹ near 1, which a lag of a thousand would multiply. So use a series there.
fn decay_rate(head: i32) -> f32 {
    let base = decay[head];
    let z = (base - 1) / (base + 1);
    let zz = z * z;
    let series = 2.8853900817779268 * z * (1 + zz * (1.0 / 3 + zz * (1.0 / 5 + zz / 7)));  // 2 atanh(z) / ln 2
    return select(log2(base), series, base > 0.75);
}

// The weights of four keys from `key` on, given their scores.
fn decayed(scores: vec4f, rate: f32, query: i32, key: i32) -> vec4f {
    let lag = query - key - vec4(0, 1, 2, 3);
    return select(vec4f(), scores * exp2(rate * vec4f(max(lag, vec4(0)))), lag > vec4(0));
}
