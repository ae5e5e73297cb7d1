// Charts are drawn before the page opens. Each series has a colour of its own, by which a filter finds and hides it.

function refreshChart(figure, filters) {
  const chart = report.charts[figure.dataset.chart];
  const kept = new Set(filterRows(chart, filters));
  figure.hidden = !kept.size;
  chart.colours.forEach((colour, series) => {
    for (const mark of all(`svg [fill="${colour}"], svg [stroke="${colour}"]`, figure)) {
      const legendEntry = mark.closest(".role-legend-symbol")?.parentNode;
      (legendEntry ?? mark).classList.toggle("filtered-out", !kept.has(series));
    }
  });
}

const tip = document.getElementById("tip");

function showTip({ target, clientX, clientY }) {
  const about = target.closest?.("svg path[aria-label]")?.getAttribute("aria-label");
  tip.hidden = !about;
  if (!about) return;
  tip.textContent = about.replaceAll(" · ", "\n");
  const fitsBelow = clientY + 16 + tip.offsetHeight < innerHeight;
  const left = Math.max(4, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20));
  const top = fitsBelow ? clientY + 16 : clientY - 12 - tip.offsetHeight;
  tip.style.translate = `${left}px ${top}px`;
}

document.addEventListener("pointermove", showTip);
document.addEventListener("pointerdown", showTip);
addEventListener("scroll", () => (tip.hidden = true), { passive: true });
