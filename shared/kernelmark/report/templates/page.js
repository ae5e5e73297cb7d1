const filters = document.getElementById("filters");
const tip = document.getElementById("tip");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// An element that says nothing about a filter passes it.
function matches(element) {
  return [...filters.elements].every(
    ({ name, value }) => !value || !(name in element.dataset) || element.dataset[name].split(" ").includes(value),
  );
}

// So many rows, with the workloads and devices taking turns.
function fairly(rows, most) {
  const taken = new Map();
  const turns = rows.map((row) => {
    const key = `${row.dataset.workload}/${row.dataset.device}`;
    taken.set(key, (taken.get(key) ?? 0) + 1);
    return { row, turn: taken.get(key) };
  });
  return turns.sort((a, b) => a.turn - b.turn).slice(0, most).map(({ row }) => row);
}

function refreshTable(table) {
  const rows = all("tbody tr", table);
  const button = table.querySelector("button");
  if (!button) return;
  const kept = rows.filter(matches);
  const first = Number(table.dataset.first);
  const open = button.ariaExpanded === "true";
  const shown = new Set(open ? kept : fairly(kept, first));
  for (const row of rows) row.hidden = !shown.has(row);
  table.hidden = !kept.length;
  button.hidden = kept.length <= first;
  button.textContent = open ? "Show fewer" : `Show all ${kept.length.toLocaleString("en")} rows`;
}

function refresh() {
  for (const figure of all("figure")) figure.hidden = !matches(figure);
  all(".table").forEach(refreshTable);
  for (const section of all("section")) {
    const parts = all("figure, :scope > .table", section);
    section.querySelector(".unmatched").hidden = !parts.length || parts.some((part) => !part.hidden);
  }
  document.getElementById("filtered").hidden = [...filters.elements].every(({ value }) => !value);
}

for (const table of all(".table")) {
  table.querySelector("button")?.addEventListener("click", ({ target }) => {
    target.ariaExpanded = target.ariaExpanded !== "true";
    refreshTable(table);
    if (target.ariaExpanded === "false") table.scrollIntoView({ block: "nearest" });
  });
}

document.addEventListener("pointermove", ({ target, clientX, clientY }) => {
  const about = target.closest?.("svg path[aria-label]")?.getAttribute("aria-label");
  tip.hidden = !about;
  if (!about) return;
  tip.textContent = about.replaceAll(" · ", "\n");
  const below = clientY + 16 + tip.offsetHeight < innerHeight;
  const left = Math.max(4, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20));
  tip.style.translate = `${left}px ${below ? clientY + 16 : clientY - 12 - tip.offsetHeight}px`;
});
addEventListener("scroll", () => (tip.hidden = true), { passive: true });

filters.addEventListener("change", refresh);
filters.hidden = false;
refresh();
