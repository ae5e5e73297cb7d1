// The middle pass of the unfused reference: scores become weights, in place.

const WIDTH = (TIME + 3) / 4;

@compute @workgroup_size(THREADS)
fn main(place: Place) {
    let number = enter(place) * THREADS + me;
    let row = number / WIDTH;
    let quad = number % WIDTH;
    if row < MATRICES * TIME {
        store_out(row, quad, decayed(load_out(row, quad), decay_rate(row / TIME % HEADS), row % TIME, 4 * quad));
    }
}
