// What every page does: tables sort, charts save, and a point shows its command.
/* global drawGraph */
/* exported enhance */

// Cells sort by their value, so these are the units of core/units.hpp.
const cellUnits = {
  k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18,
  KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40, PiB: 2 ** 50,
  ns: 1e-9, us: 1e-6, ms: 1e-3, uJ: 1e-6, mJ: 1e-3, kJ: 1e3,
};

function cellValue(text) {
  return (parseFloat(text.replace(/[,~]/g, "")) || 0) * (cellUnits[text.split(" ")[1]] || 1);
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "descending" ? 1 : -1;
  const text = row => row.cells[heading.cellIndex].textContent;
  const order = heading.classList.contains("n")
    ? (a, b) => cellValue(text(a)) - cellValue(text(b))
    : (a, b) => text(a).localeCompare(text(b));
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  for (const row of [...body.rows].sort((a, b) => sign * order(a, b))) body.append(row);
}

function saveChart(svg) {
  const link = document.createElement("a");
  const text = new XMLSerializer().serializeToString(svg);
  link.href = URL.createObjectURL(new Blob([text], {type: "image/svg+xml"}));
  link.download = "chart.svg";
  link.click();
}

// By a pointer or by the keyboard.
function onPick(element, act) {
  element.tabIndex = 0;
  element.onclick = event => {
    event.stopPropagation();
    act();
  };
  element.onkeydown = event => event.key === "Enter" && act();
}

function enhanceFigure(figure) {
  const svg = figure.querySelector("svg");
  svg.onclick = () => svg.classList.toggle("near");
  figure.querySelector("button").onclick = () => saveChart(svg);
  const points = [...svg.querySelectorAll("[data-command]")];
  if (points.length === 0) return;
  const shown = document.createElement("pre");
  shown.className = "command";
  shown.textContent = "# Pick a point for the command that makes it.";
  svg.parentNode.after(shown);
  for (const point of points) {
    onPick(point, () => {
      for (const other of points) other.classList.toggle("picked", other === point);
      shown.textContent = point.dataset.command;
    });
  }
}

function enhance(root) {
  for (const heading of root.querySelectorAll("th")) onPick(heading, () => sortBy(heading));
  for (const figure of root.querySelectorAll("figure")) enhanceFigure(figure);
  for (const holder of root.querySelectorAll(".graph")) {
    const graph = drawGraph(holder, onPick);
    for (const row of root.querySelectorAll("tr[data-nodes]")) {
      onPick(row, () => graph.showNodes(row.dataset.nodes));
    }
  }
}
