// Scores, mask, decay and the product with v in one pass, over the keys before each row. No weight reaches memory.

@compute @workgroup_size(THREADS)
fn main(place: Place) {
    let number = enter(place);
    if number >= WORKGROUPS {
        return;
    }
    let task = task_of(number);
    let rate = decay_rate(task.item % HEADS);
    let team = me / LANES;
    let end = task.row + task.rows - 1;

    for (var start = 0; start < end; start += KEYS) {
        let key = start + 4 * team;
        var share = scores(task, key, key < end);
        for (var n = 0; n < SHARE; n++) {  // unroll
            let r = n * LANES + me % LANES;
            if r < ROWS {
                weights[r * PITCH + team] = decayed(share[n], rate, task.row + r, key);
            }
        }
        workgroupBarrier();
        blend(task, task.item / GROUP * QUERIES + start, end - start);
        workgroupBarrier();
    }
    finish(task);
}
