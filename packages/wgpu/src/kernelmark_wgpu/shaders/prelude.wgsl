// Workgroups are numbered in one line, which is folded because a grid's side is limited. The fold leaves a few over,
// and each shader begins by dismissing those numbered WORKGROUPS or more.

struct Place {
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) index: u32,
}

var<private> me: i32;  // this thread's number in its workgroup

fn enter(place: Place) -> i32 {
    me = i32(place.index);
    return i32(place.id.y * place.grid.x + place.id.x);
}

// sum + vectors × weights, as four multiply-adds. Written with `*`, it takes a fifth operation.
fn add_weighted(sum: vec4f, vectors: mat4x4f, weights: vec4f) -> vec4f {
    let half_way = fma(vectors[1], weights.yyyy, fma(vectors[0], weights.xxxx, sum));
    return fma(vectors[3], weights.wwww, fma(vectors[2], weights.zzzz, half_way));
}
