// A team of LANES neighbouring threads shares a sum. The team's nth total goes to lane n % LANES, and every other lane
// keeps what it had. Here a team lies within one subgroup, and adds by shuffles.

fn collect(kept: vec4f, part: vec4f, n: i32) -> vec4f {
    var total = part;
    for (var level = 0; level < LANE_BITS; level++) {  // unroll
        total += subgroupShuffleXor(total, 1u << u32(level));
    }
    return select(kept, total, me % LANES == n % LANES);
}
