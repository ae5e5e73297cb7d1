// A task's scores against four keys, from q itself.

fn scores(task: Task, key: i32, needed: bool) -> array<vec4f, SHARE> {
    let top = task.item * QUERIES;
    return dots(top + vec2(task.row, QUERIES), top + vec2(key, QUERIES), vec2(0, select(0, DEPTH, needed)));
}
