"use strict";
// The view is the link's fragment, as in #workload=gram&timings.sort=-time&at=timings. Nothing else holds any state, so
// a view survives a reload, Back and being sent to someone.

const report = JSON.parse(document.getElementById("data").textContent);
const FILTERS = [...Object.keys(report.choices), "case"];

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const number = (value) => value.toLocaleString("en");

// What a user wrote enters the page only through here, as text.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function currentView() {
  const fragment = location.hash.slice(1);
  const namesOnlyASection = fragment && !fragment.includes("=");
  return new URLSearchParams(namesOnlyASection ? { at: fragment } : fragment);
}

function activeFilters(view) {
  return FILTERS.filter((name) => view.has(name)).map((name) => [name, view.get(name)]);
}

// An empty value removes its key. With `replace`, Back skips the view that is left, as it should while someone types.
function changeView(changes, { replace = false } = {}) {
  const view = currentView();
  for (const [key, value] of Object.entries(changes)) {
    if (value) view.set(key, value);
    else view.delete(key);
  }
  history[replace ? "replaceState" : "pushState"](null, "", `#${view}`);
  dispatchEvent(new Event("viewchange"));
}
