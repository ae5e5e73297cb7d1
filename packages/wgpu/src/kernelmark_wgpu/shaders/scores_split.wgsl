// A task's scores against four keys, summed from the parts that triangle.wgsl left, and dealt out as `dots` would.

fn scores(task: Task, key: i32, needed: bool) -> array<vec4f, SHARE> {
    var sums: array<vec4f, ROWS>;
    for (var part = me % LANES; part < select(0, SPLITS, needed); part += LANES) {
        let top = (task.item * SPLITS + part) * QUERIES + task.row;
        for (var r = 0; r < ROWS; r++) {  // unroll
            sums[r] += load_partials(top + min(r, task.rows - 1), key / 4);
        }
    }
    var share: array<vec4f, SHARE>;
    for (var r = 0; r < ROWS; r++) {  // unroll
        share[r / LANES] = collect(share[r / LANES], sums[r], r);
    }
    return share;
}
