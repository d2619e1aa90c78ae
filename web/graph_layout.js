// Which boxes of a graph are drawn, and where. dagre does the layout.
/* global dagre */
/* exported layOut */

// dagre's time grows with the boxes and with the ranks that edges cross. This takes about 0.4 s.
const layoutBudget = 900;
const mostOpenBoxes = 240;
const groupsOnEachSide = 6;

// For each box, the one that is drawn for it. Of a folded repeat, that is in its shown copy.
function drawnFor(boxes, repeats) {
  const drawn = boxes.map((box, i) => i);
  for (const {begin, length, count, folded, copy} of repeats) {
    for (let i = 0; folded && i < length * count; ++i) {
      drawn[begin + i] = begin + copy * length + i % length;
    }
  }
  return drawn;
}

// Boxes from `first` to before `last` stand alone. The others are gathered into a few groups.
function unitsOf(shown, first, last) {
  const gathered = part => {
    const size = Math.ceil(part.length / groupsOnEachSide);
    const groups = [];
    for (let i = 0; i < part.length; i += size) groups.push(part.slice(i, i + size));
    return groups;
  };
  return [
    ...gathered(shown.slice(0, first)),
    ...shown.slice(first, last).map(box => [box]),
    ...gathered(shown.slice(last)),
  ];
}

// An edge from one copy of a folded repeat to the next is what its frame stands for.
function edgesOf(boxes, repeats, drawn, units) {
  const unitOf = new Map(units.flatMap((unit, i) => unit.map(box => [box, i])));
  const copyOf = new Map();
  for (const repeat of repeats.filter(each => each.folded)) {
    for (let i = 0; i < repeat.length * repeat.count; ++i) {
      copyOf.set(repeat.begin + i, [repeat, Math.floor(i / repeat.length)]);
    }
  }
  const edges = new Map();
  boxes.forEach((box, to) => {
    for (const from of box.from) {
      const [own, other] = [copyOf.get(to), copyOf.get(from)];
      if (own && other && own[0] === other[0] && own[1] !== other[1]) continue;
      const ends = [unitOf.get(drawn[from]), unitOf.get(drawn[to])];
      const entersEvery = Boolean(own) && own[1] > 0 && from < own[0].begin;
      if (ends[0] !== ends[1] && (entersEvery || !edges.has(ends.join()))) {
        edges.set(ends.join(), [...ends, entersEvery]);
      }
    }
  });
  return [...edges.values()];
}

function workOf(units, edges) {
  const rank = units.map(() => 0);
  const forward = edges.filter(([from, to]) => from < to).sort((a, b) => a[1] - b[1]);
  for (const [from, to] of forward) rank[to] = Math.max(rank[to], rank[from] + 1);
  return edges.reduce((sum, [from, to]) => sum + Math.abs(rank[to] - rank[from]), units.length);
}

// The widest run of boxes around `focus` that is quick to lay out.
function windowAround(boxes, repeats, drawn, focus) {
  const shown = drawn.filter((box, i) => box === i);
  const middle = Math.max(shown.indexOf(drawn[focus]), 0);
  for (let size = Math.min(shown.length, mostOpenBoxes); ; size = Math.floor(0.7 * size)) {
    const first = Math.max(0, Math.min(middle - (size >> 1), shown.length - size));
    const units = unitsOf(shown, first, first + size);
    const edges = edgesOf(boxes, repeats, drawn, units);
    if (size <= 12 || workOf(units, edges) <= layoutBudget) return {units, edges};
  }
}

// `sizeOf(unit)` gives a width and a height. A unit is a list of boxes, and mostly of one.
function layOut(boxes, repeats, focus, sizeOf) {
  const drawn = drawnFor(boxes, repeats);
  const {units, edges} = windowAround(boxes, repeats, drawn, focus);
  const graph = new dagre.graphlib.Graph({compound: true});
  graph.setGraph({nodesep: 24, ranksep: 22, edgesep: 12, marginx: 16, marginy: 24});
  const frames = new Map();
  units.forEach((unit, i) => {
    graph.setNode(`u${i}`, sizeOf(unit));
    const repeat = unit.length === 1 && repeats.find(
      ({begin, length, count}) => begin <= unit[0] && unit[0] < begin + length * count);
    if (!repeat) return;
    if (!frames.has(repeat)) graph.setNode(frames.set(repeat, `f${i}`).get(repeat), {});
    graph.setParent(`u${i}`, frames.get(repeat));
  });
  for (const [from, to] of edges) graph.setEdge(`u${from}`, `u${to}`, {});
  dagre.layout(graph);
  return {
    drawn,
    width: graph.graph().width,
    height: graph.graph().height,
    units: units.map((unit, i) => ({boxes: unit, ...graph.node(`u${i}`)})),
    edges: edges.map(([from, to, entersEvery]) =>
      ({from, to, entersEvery, ...graph.edge(`u${from}`, `u${to}`)})),
    frames: [...frames].map(([repeat, name]) => ({repeat, ...graph.node(name)})),
  };
}
