// An array of any width, seen as quads. What lies past the end of a row reads as zero, and is not written.

@group(0) @binding($binding) var<storage, $access> $name: array<$element>;

fn load_$name(row: i32, quad: i32) -> vec4f {
    let column = 4 * quad + vec4(0, 1, 2, 3);
    let at = row * $width + min(column, vec4($width - 1));
    return select(vec4f(), vec4f(vec4($name[at.x], $name[at.y], $name[at.z], $name[at.w])), column < vec4($width));
}

// writable
fn store_$name(row: i32, quad: i32, value: vec4f) {
    for (var n = 0; n < 4; n++) {  // unroll
        if 4 * quad + n < $width {
            $name[row * $width + 4 * quad + n] = $element(value[n]);
        }
    }
}
