// A table's search box, headings, rows and pager. Only one page of rows is in the document at a time.

function drawCell(column, row) {
  const [text, note, tone, link] = [column.text, column.note, column.tone, column.link].map((part) => textAt(part, row));
  const cell = element("td", { className: column.style });
  if (!text) return cell;
  cell.dataset.label = column.name;
  if (tone) cell.classList.add(tone);
  cell.append(link ? element("a", { href: `#${link}` }, text) : element("span", {}, text));
  // Beneath a number each remark has a line of its own, and a short one, such as an interval, is never broken.
  const remarks = column.style === "number" ? note.split(" · ") : [note];
  for (const remark of remarks.filter(Boolean)) {
    cell.append(element("small", { className: remark.length < 19 ? "whole" : "" }, remark));
  }
  return cell;
}

// A command wraps between its words, and not at the hyphens of an option.
function drawCommand(command) {
  const words = command.split(/( )/).map((word) => (word === " " ? word : element("span", {}, word)));
  return element("code", {}, ...words);
}

function drawDetail(detail, row) {
  const text = textAt(detail.text, row);
  if (!text) return [];
  const draw = { command: drawCommand, map: drawErrorMap }[detail.style] ?? String;
  return [element("dt", {}, detail.name), element("dd", { className: detail.style }, draw(text))];
}

// A row and its details share a tbody, so that they are ruled and highlighted as one.
function drawRow(table, columns, row) {
  const body = element("tbody", {}, element("tr", { className: "row" }, ...columns.map((column) => drawCell(column, row))));
  const details = table.details.flatMap((detail) => drawDetail(detail, row));
  if (details.length) {
    const cell = element("td", { colSpan: columns.length }, element("dl", {}, ...details));
    body.append(element("tr", { className: "details" }, cell));
  }
  return body;
}

class TableView {
  constructor(box) {
    this.box = box;
    this.name = box.dataset.table;
    this.table = report.tables[this.name];
    this.search = box.querySelector("input");
    [this.previous, this.next] = all(".pager button", box);
    this.headings = this.table.columns.map((column) => this.heading(column));
    box.querySelector("thead tr").append(...this.headings);

    this.search.hidden = this.table.length < 2;
    this.search.addEventListener("input", () => {
      const stillTyping = Boolean(this.setting("search") && this.search.value);
      this.change({ search: this.search.value, page: "" }, { replace: stillTyping });
    });
    this.previous.addEventListener("click", () => this.turnTo(this.page - 1));
    this.next.addEventListener("click", () => this.turnTo(this.page + 1));
  }

  setting(key) {
    return currentView().get(`${this.name}.${key}`) ?? "";
  }

  change(settings, options) {
    const changes = Object.entries(settings).map(([key, value]) => [`${this.name}.${key}`, value]);
    changeView({ ...Object.fromEntries(changes), at: this.box.id }, options);
  }

  turnTo(page) {
    this.change({ page: page > 1 ? page : "" });
    if (this.box.getBoundingClientRect().top < 0) this.box.scrollIntoView();
  }

  // Clicks go from ascending to descending, and then back to the table's own order.
  heading({ name, style }) {
    if (!name) return element("th");
    const button = element("button", { type: "button" }, name);
    button.addEventListener("click", () => {
      const orders = ["", name, `-${name}`];
      const next = Math.max(0, orders.indexOf(this.setting("sort"))) + 1;
      this.change({ sort: orders[next % orders.length], page: "" });
    });
    return element("th", { className: style, scope: "col" }, button);
  }

  // In a table with a column for each kernel, the filter for kernels hides columns. Returns those that are left.
  showColumns(kernel) {
    const isShown = (column) => !kernel || !column.kernel || column.kernel === kernel;
    this.table.columns.forEach((column, place) => (this.headings[place].hidden = !isShown(column)));
    return this.table.columns.filter(isShown);
  }

  sorted(rows) {
    const sort = this.setting("sort");
    this.table.columns.forEach((column, place) => {
      const direction = sort === column.name ? "ascending" : sort === `-${column.name}` ? "descending" : null;
      this.headings[place].ariaSort = sort ? direction : null;
      if (sort && direction) rows = sortRows(rows, column, direction === "descending");
    });
    return rows;
  }

  showPage(rows, columns) {
    const { pageSize } = this.table;
    const pages = Math.max(1, Math.ceil(rows.length / pageSize));
    this.page = Math.min(Math.max(1, parseInt(this.setting("page")) || 1), pages);
    const start = (this.page - 1) * pageSize;
    const shown = rows.slice(start, start + pageSize);
    const table = this.box.querySelector("table");
    table.replaceChildren(table.tHead, ...shown.map((row) => drawRow(this.table, columns, row)));

    const total = `${number(rows.length)} ${rows.length === 1 ? "row" : "rows"}`;
    const range = pages > 1 ? `${number(start + 1)}–${number(start + shown.length)} of ` : "";
    this.box.querySelector(".count").textContent = range + total;
    this.previous.hidden = this.next.hidden = pages === 1;
    this.previous.disabled = this.page === 1;
    this.next.disabled = this.page === pages;
  }

  refresh(filters) {
    const state = JSON.stringify([filters, ...["search", "sort", "page"].map((key) => this.setting(key))]);
    if (state === this.state) return;
    this.state = state;

    const columns = this.showColumns(new Map(filters).get("kernel"));
    const rows = filterRows(this.table, filters);
    const hasNoKernelLeft = columns.length < this.table.columns.length && !columns.some((column) => column.kernel);
    this.box.hidden = !rows.length || hasNoKernelLeft;
    if (this.search.value !== this.setting("search")) this.search.value = this.setting("search");
    this.showPage(this.sorted(searchRows(this.table, rows, this.search.value)), columns);
  }
}
