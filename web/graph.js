// The graph of a page of `inspect`, from the data of report/graph_view.cpp. Names only ever become
// text nodes.
/* global layOut */
/* exported drawGraph, make */

const graphColours = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6bb1"];
const plainColour = "#888";
const mostListed = 60;

function make(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "g", "rect", "text", "path", "title", "marker"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function button(text, act, attributes = {}) {
  const element = make("button", {type: "button", ...attributes}, text);
  element.onclick = act;
  return element;
}

// Names in a graph differ mostly at their ends.
function clipped(text, most = 30) {
  return text.length > most ? "…" + text.slice(1 - most) : text;
}

// A curve through the middles of the bends, which ends straight so that its arrow points home.
function curveThrough(points) {
  const at = ({x, y}) => `${x.toFixed(1)} ${y.toFixed(1)}`;
  const bends = points.slice(1, -1).map((point, i) => {
    const next = points[i + 2];
    return `Q${at(point)} ${at({x: (point.x + next.x) / 2, y: (point.y + next.y) / 2})}`;
  });
  return `M${at(points[0])}${bends.join("")}L${at(points[points.length - 1])}`;
}

// Gives a colour for each of `groups`, which are lists of boxes, and a legend.
function colouring(key, groups) {
  if (key === "time" || key === "flops") {
    const sums = groups.map(boxes => boxes.reduce((sum, box) => sum + (box[key] || 0), 0));
    const most = Math.max(...sums.filter((sum, i) => !groups[i].isGathered), Number.MIN_VALUE);
    const shade = share => `hsl(${50 - 50 * share} ${100 * Math.sqrt(share)}% 53%)`;
    return {
      colours: sums.map(sum => shade(Math.min(sum / most, 1))),
      legend: [["least", shade(0)], ["", shade(0.2)], ["", shade(0.6)],
        ["most, with all copies of a folded block", shade(1)]],
    };
  }
  const valuesOf = boxes => [...new Set(boxes.map(box => box[key]).filter(Boolean))];
  const values = valuesOf(groups.flat()).sort();
  const colourOf = value => graphColours[values.indexOf(value) % graphColours.length];
  return {
    colours: groups.map(valuesOf).map(own => own.length === 1 ? colourOf(own[0]) : plainColour),
    legend: values.map(value => [value, colourOf(value)]),
  };
}

class GraphView {
  constructor(holder, onPick) {
    const {boxes, repeats} = JSON.parse(holder.querySelector("script").textContent);
    Object.assign(this, {holder, onPick, boxes, zoom: 1, focus: 0, lit: null, picked: null});
    this.repeats = repeats.map(repeat => ({...repeat, folded: true, copy: 0}));
    this.canvas = make("div", {class: "canvas"});
    this.aside = make("aside", {"aria-live": "polite"}, make("p", {}, "Pick a node."));
    this.legend = make("div", {class: "legend"});
    holder.append(this.makeTools(), this.legend, this.canvas, this.aside);
    if (boxes.length === 0) return;
    const slowest =
      boxes.reduce((most, box, i) => box.time > (boxes[most].time || 0) ? i : most, 0);
    if (boxes[slowest].time) {
      this.aside.append(button("Show the slowest", () => this.pick(slowest)));
    }
    this.draw();
    this.zoomTo(Math.max(Math.min(1, (this.canvas.clientWidth - 2) / this.layout.width), 0.7));
    this.scrollTo(0);
  }

  makeTools() {
    const search = make("input", {type: "search", placeholder: "Find a node by name"});
    search.setAttribute("aria-label", search.placeholder);
    search.oninput = () => this.search(search.value);
    search.onkeydown = event => event.key === "Enter" && this.found && this.pick(this.found[0]);
    this.colourBy = make("select");
    for (const [key, title, needs] of [["time", "time", "--device or --plan"],
      ["flops", "FLOPs"], ["bound", "bound", "--device"], ["device", "device", "--plan"],
      ["precision", "precision"]]) {
      const isKnown = !needs || this.boxes.some(box => box[key]);
      const option = make("option", {value: key}, isKnown ? title : `${title} (needs ${needs})`);
      option.disabled = !isKnown;
      this.colourBy.append(option);
    }
    this.colourBy.value =
      ["device", "time"].find(key => this.boxes.some(box => box[key])) || "flops";
    this.colourBy.onchange = () => this.paint();
    return make("div", {class: "tools"}, search, make("label", {}, "Colour by ", this.colourBy),
      make("span", {},
        button("−", () => this.zoomTo(this.zoom / 1.4), {"aria-label": "Zoom out"}),
        button("+", () => this.zoomTo(this.zoom * 1.4), {"aria-label": "Zoom in"})));
  }

  linesOf(unit) {
    const [first, last] = [this.boxes[unit[0]], this.boxes[unit[unit.length - 1]]];
    if (unit.length === 1) return [clipped(first.label), clipped(first.shape)];
    return [`${unit.length} nodes: open`, "to " + clipped(last.names[0] || last.label, 27)];
  }

  draw() {
    this.layout = layOut(this.boxes, this.repeats, this.focus, unit => ({
      width: 22 + 7.2 * Math.max(...this.linesOf(unit).map(line => line.length), 6), height: 38,
    }));
    const {width, height, units, edges, frames} = this.layout;
    const rectangle = (place, more) => make("rect", {
      x: place.x - place.width / 2, y: place.y - place.height / 2,
      width: place.width, height: place.height, rx: 6, ...more,
    });
    this.svg = make("svg", {viewBox: `0 0 ${width} ${height}`},
      make("marker", {id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, orient: "auto",
        markerUnits: "userSpaceOnUse", markerWidth: 8, markerHeight: 8},
      make("path", {d: "M0 0L8 4L0 8z"})));
    for (const frame of frames) this.svg.append(rectangle(frame, {class: "frame"}));
    for (const edge of edges) {
      edge.element = make("path",
        {class: "edge", d: curveThrough(edge.points), "marker-end": "url(#arrow)"});
      edge.element.classList.toggle("every", edge.entersEvery);
      this.svg.append(edge.element);
    }
    for (const unit of units) {
      const [title, detail] = this.linesOf(unit.boxes);
      const line = (text, drop, more) =>
        make("text", {x: unit.x, y: unit.y + drop, "text-anchor": "middle", ...more}, text);
      unit.element = make("g", {class: "box", role: "button"},
        make("title", {}, this.boxes[unit.boxes[0]].names[0] || title), rectangle(unit),
        line(title, detail ? -3 : 4, {"font-weight": 600}), line(detail, 12, {opacity: 0.75}));
      this.onPick(unit.element, () => this.pick(unit.boxes[0], unit.boxes.length === 1));
      this.svg.append(unit.element);
    }
    for (const frame of frames) this.svg.append(this.countOf(frame));
    this.canvas.replaceChildren(this.svg);
    this.zoomTo(this.zoom);
    this.paint();
  }

  countOf({repeat, x, y, width, height}) {
    const label = make("text",
      {class: "count", role: "button", x: x - width / 2 + 6, y: y - height / 2 - 4},
      `× ${repeat.count}: ${repeat.folded ? "unfold" : "fold"}`);
    this.onPick(label, () => {
      repeat.folded = !repeat.folded;
      this.focus = repeat.begin + repeat.copy * repeat.length;
      this.draw();
      this.scrollTo(this.focus);
    });
    return label;
  }

  paint() {
    const {units, edges, drawn} = this.layout;
    const standsFor = new Map();
    drawn.forEach((shown, box) => standsFor.has(shown) ? standsFor.get(shown).push(box)
      : standsFor.set(shown, [box]));
    const members = units.map(unit => unit.boxes.flatMap(shown => standsFor.get(shown)));
    const {colours, legend} = colouring(this.colourBy.value, members.map((own, i) =>
      Object.assign(own.map(box => this.boxes[box]), {isGathered: units[i].boxes.length > 1})));
    const isPicked = members.map(own => own.includes(this.picked));
    units.forEach(({element}, i) => {
      const isLit = this.lit ? members[i].some(box => this.lit.has(box)) : isPicked[i];
      element.querySelector("rect").setAttribute("fill", colours[i]);
      element.querySelector("rect").setAttribute("stroke", colours[i]);
      element.classList.toggle("lit", isLit);
      element.classList.toggle("dim", Boolean(this.lit) && !isLit);
    });
    for (const {element, from, to} of edges) {
      element.classList.toggle("lit", isPicked[from] || isPicked[to]);
    }
    this.legend.replaceChildren(...legend.map(([name, colour]) => {
      const swatch = make("i");
      swatch.style.background = colour;
      return make("span", {}, swatch, name);
    }));
  }

  zoomTo(zoom) {
    if (!this.layout) return;
    const {canvas} = this;
    const factor = Math.min(Math.max(zoom, 0.1), 3) / this.zoom;
    const x = canvas.scrollLeft + canvas.clientWidth / 2;
    const y = canvas.scrollTop + canvas.clientHeight / 2;
    this.zoom *= factor;
    this.svg.setAttribute("width", this.layout.width * this.zoom);
    this.svg.setAttribute("height", this.layout.height * this.zoom);
    canvas.scrollTo(x * factor - canvas.clientWidth / 2, y * factor - canvas.clientHeight / 2);
  }

  unitOf(box) {
    return this.layout.units.find(unit => unit.boxes.includes(this.layout.drawn[box]));
  }

  scrollTo(box) {
    const {x, y} = this.unitOf(box);
    const {canvas, zoom} = this;
    canvas.scrollTo(x * zoom - canvas.clientWidth / 2, y * zoom - canvas.clientHeight / 2);
  }

  repeatOf(box) {
    return this.repeats.find(
      ({begin, length, count}) => begin <= box && box < begin + length * count);
  }

  // Draws the box, if it is in another copy of its repeat or in a group.
  bringOut(box) {
    const repeat = this.repeatOf(box);
    if (repeat) repeat.copy = Math.floor((box - repeat.begin) / repeat.length);
    if (this.layout.drawn[box] !== box || this.unitOf(box).boxes.length > 1) {
      this.focus = box;
      this.draw();
    }
    this.scrollTo(box);
  }

  pick(box, isInView = false) {
    Object.assign(this, {picked: box, lit: null});
    if (!isInView) this.bringOut(box);
    this.paint();
    const {label, names, facts} = this.boxes[box];
    const entries = [...facts, ...names.slice(0, mostListed).map(name => ["Node", name])];
    if (names.length > mostListed) entries.push(["Node", `and ${names.length - mostListed} more`]);
    this.aside.replaceChildren(make("h3", {}, label), ...this.copiesOf(box), make("dl", {},
      ...entries.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, value)])));
  }

  copiesOf(box) {
    const repeat = this.repeatOf(box);
    if (!repeat) return [];
    const {begin, length, count} = repeat;
    const stepped = by => begin + (box - begin + (count + by) * length) % (count * length);
    return [make("p", {},
      button("‹", () => this.pick(stepped(-1)), {"aria-label": "The copy before"}),
      ` copy ${Math.floor((box - begin) / length) + 1} of ${count} `,
      button("›", () => this.pick(stepped(1)), {"aria-label": "The next copy"}))];
  }

  // `nameOf(box)` gives a name for those to list, and nothing for the others.
  list(nameOf) {
    const names = this.boxes.map(nameOf);
    const found = [...names.keys()].filter(box => names[box] !== undefined);
    Object.assign(this, {found: found.length > 0 && found, lit: new Set(found), picked: null});
    this.aside.replaceChildren(
      make("h3", {}, `${found.length} found${found.length > mostListed ? "; the first are" : ""}`),
      make("ul", {}, ...found.slice(0, mostListed).map(
        box => make("li", {}, button(names[box], () => this.pick(box))))));
    if (this.layout) this.paint();
  }

  search(text) {
    const wanted = text.trim().toLowerCase();
    const namesOf = box => [...box.names, box.label];
    const words = wanted.split(/\s+/);
    const matches = name => words.every(word => name.toLowerCase().includes(word));
    this.list(box => namesOf(box).find(matches));
    // "conv1" is meant before "conv10".
    const isExact = box => namesOf(this.boxes[box]).some(name => name.toLowerCase() === wanted);
    if (this.found) this.found = [...this.found.filter(isExact), ...this.found];
  }

  // `ranges` are of the graph's own nodes, as in "3-9 12".
  showNodes(ranges) {
    const ids = new Set();
    for (const range of ranges.split(" ")) {
      const [first, last = first] = range.split("-").map(Number);
      for (let id = first; id <= last; ++id) ids.add(id);
    }
    this.list(box => box.ids.some(id => ids.has(id)) ? box.names[0] || box.label : undefined);
    if (this.found) this.bringOut(this.found[0]);
    this.holder.scrollIntoView();
  }
}

function drawGraph(holder, onPick) {
  return new GraphView(holder, onPick);
}
