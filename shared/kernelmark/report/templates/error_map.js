// Where a wrong row's errors lie. measure/diagnosis/model.py describes the map.

function drawMapCell(share, place) {
  const state = share === null ? "not checked" : share ? `${Math.round(100 * share)}% wrong` : "right";
  const cell = element("span", { title: `${place}: ${state}` });
  if (share === null) cell.className = "unchecked";
  if (share) {
    cell.className = "wrong";
    cell.style.opacity = 0.4 + 0.6 * share;
  }
  return cell;
}

function drawErrorMap(json) {
  const { array, down, across, cells } = JSON.parse(json);
  const span = (axis, first, last = first) => axis && `${axis.name} ${axis.edges[first]}–${axis.edges[last + 1] - 1}`;
  const whole = (axis) => span(axis, 0, axis.edges.length - 2);

  const grid = element("div", { className: "error-map" });
  grid.style.setProperty("--columns", across.edges.length - 1);
  cells.forEach((line, y) => {
    const place = (x) => [span(down, y), span(across, x)].filter(Boolean).join(", ");
    grid.append(...line.map((share, x) => drawMapCell(share, place(x))));
  });
  const axes = [down && `${whole(down)} down`, `${whole(across)} across`].filter(Boolean).join(", ");
  return element("div", {}, grid, element("small", {}, `${array}: ${axes}. Red is wrong, and blank was not checked.`));
}
