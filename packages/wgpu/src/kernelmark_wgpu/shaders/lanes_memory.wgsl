// What lanes_subgroup.wgsl does, through workgroup memory: for adapters without subgroups, and for wider teams.

var<workgroup> parts: array<vec4f, THREADS>;

fn collect(kept: vec4f, part: vec4f, n: i32) -> vec4f {
    parts[me] = part;
    workgroupBarrier();
    var total = kept;
    if me % LANES == n % LANES {
        total = vec4f();
        for (var lane = 0; lane < LANES; lane++) {
            total += parts[me - me % LANES + lane];
        }
    }
    workgroupBarrier();
    return total;
}
