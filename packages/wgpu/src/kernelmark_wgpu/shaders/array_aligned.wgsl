// An array whose rows are whole quads: one vector access each.

@group(0) @binding($binding) var<storage, $access> $name: array<vec4<$element>>;

fn load_$name(row: i32, quad: i32) -> vec4f {
    return vec4f($name[row * $quads + quad]);
}

// writable
fn store_$name(row: i32, quad: i32, value: vec4f) {
    $name[row * $quads + quad] = vec4<$element>(value);
}
