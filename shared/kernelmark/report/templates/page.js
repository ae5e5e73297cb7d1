// The filters and the headline tiles, and what happens when the view changes.

const tables = all("[data-table]").map((box) => new TableView(box));
const selects = all("#filters select");
const firstPages = Object.fromEntries(tables.map(({ name }) => [`${name}.page`, ""]));

function refreshTile(link, filters) {
  const tile = report.tiles[link.dataset.tile];
  const total = (count) => filterRows(count, filters).reduce((sum, row) => sum + count.sizes[row], 0);
  const found = total(tile.count);
  const basis = tile.basis && total(tile.basis);
  const doubts = tile.doubts.filter(total).map((doubt) => `${number(total(doubt))} ${doubt.label}`);

  let [figure, tone, notes] = [number(found), "", []];
  if (tile.basis && !basis) [figure, notes] = ["–", [`nothing ${tile.basis.label}`]];
  if (basis) {
    notes = [`of ${number(basis)} ${tile.basis.label}`];
    tone = found ? "bad" : doubts.length ? "warn" : "good";
  }
  link.className = tone;
  const lines = [...notes, ...doubts].map((line) => element("small", {}, line));
  link.replaceChildren(element("b", {}, figure), ` ${tile.count.label} `, ...lines);
}

// A link may name a value that this report lacks. The filter then shows it, and matches nothing.
function refreshSelect(select, chosen) {
  const choices = new Map([["", "all"], ...report.choices[select.name]]);
  if (!choices.has(chosen)) choices.set(chosen, chosen);
  if (select.length !== choices.size || ![...select].some(({ value }) => value === chosen)) {
    select.replaceChildren(...[...choices].map(([value, label]) => new Option(label, value)));
  }
  select.value = chosen;
}

// Each active filter, as a button that removes it.
function refreshChips(filters) {
  const chips = filters.map(([name, value]) => {
    const chip = element("button", { type: "button", title: "Remove this filter" }, `${name}: ${value} ×`);
    chip.addEventListener("click", () => changeView({ ...firstPages, [name]: "" }));
    return chip;
  });
  const clear = element("button", { type: "button", className: "clear" }, "Clear all");
  clear.addEventListener("click", () => changeView({ ...firstPages, ...Object.fromEntries(FILTERS.map((name) => [name, ""])) }));
  const bar = document.getElementById("chips");
  bar.replaceChildren(...chips, clear);
  bar.hidden = !filters.length;
}

function refresh() {
  const view = currentView();
  const filters = activeFilters(view);
  for (const select of selects) refreshSelect(select, view.get(select.name) ?? "");
  refreshChips(filters);
  for (const link of all("[data-tile]")) refreshTile(link, filters);
  for (const figure of all("figure")) refreshChart(figure, filters);
  for (const table of tables) table.refresh(filters);
  for (const section of all("section")) {
    const parts = all("figure, .table", section);
    section.querySelector(".unmatched").hidden = !parts.length || parts.some((part) => !part.hidden);
  }
}

function scrollToView() {
  document.getElementById(currentView().get("at"))?.scrollIntoView();
}

for (const select of selects) {
  select.addEventListener("change", () => changeView({ ...firstPages, [select.name]: select.value, case: "" }));
}

// A link to a section keeps the filters. One to another view replaces them, and notes where Back should return to.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const fragment = link.hash.slice(1);
  if (fragment.includes("=")) {
    changeView({ at: link.closest(".table").id }, { replace: true });
    history.pushState(null, "", link.hash);
    refresh();
  } else {
    changeView({ at: fragment });
  }
  scrollToView();
});

addEventListener("viewchange", refresh);
addEventListener("popstate", () => {
  refresh();
  scrollToView();
});

// On a phone the filters start folded, so that the findings come first.
const narrow = matchMedia("(max-width: 1000px)");
const foldFilters = () => (document.getElementById("filters").open = !narrow.matches);
narrow.addEventListener("change", foldFilters);
foldFilters();
refresh();
scrollToView();
