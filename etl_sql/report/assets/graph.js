// Draws a scene: dagre places the cards, and wires join them or their columns.

const graph = (() => {
  const world = byId("world");
  const [HEAD, FIELD, NARROWEST, WIDEST] = [48, 26, 150, 260];
  const ruler = document.createElement("canvas").getContext("2d");
  let layout = { signature: null };
  let stops = new Map(); // each link, and the node or column that it stands for

  function textWidth(text, font) {
    ruler.font = font;
    return ruler.measureText(text).width;
  }

  const summary = (node) => [kindOf(node), node.rows != null && counted(node.rows, "row")].filter(Boolean).join(" · ");

  function sizeOf(node, columns, style) {
    const wanted = Math.max(
      textWidth(node.label, `600 13px ${style.fontFamily}`) + 68,
      textWidth(summary(node), `11px ${style.fontFamily}`) + 46,
      ...columns.map(({ name }) => textWidth(name, `12px ${style.getPropertyValue("--mono")}`) + 44),
    );
    return { width: Math.ceil(Math.min(WIDEST, Math.max(NARROWEST, wanted))), height: HEAD + FIELD * columns.length };
  }

  const wiresOf = ({ items }) =>
    [...items].flatMap((to) => to.parents.filter((from) => items.has(from)).map((from) => [from, to]));
  const idOf = (item) => `n${nodes.indexOf(item.node ?? item)}`;

  function arrange(scene) {
    const signature = JSON.stringify([...scene.cards].map(([node, columns]) => [node.key, columns.map((c) => c.name)]));
    if (signature === layout.signature) return false;
    const placed = new dagre.graphlib.Graph();
    const style = getComputedStyle(document.body);
    // The best ranking takes too long on hundreds of nodes.
    const ranker = scene.cards.size > 150 ? "tight-tree" : "network-simplex";
    placed.setGraph({ rankdir: "LR", nodesep: 20, edgesep: 10, ranksep: 52, ranker });
    for (const [node, columns] of scene.cards) placed.setNode(idOf(node), sizeOf(node, columns, style));
    for (const [from, to] of wiresOf(scene)) placed.setEdge(idOf(from), idOf(to), {});
    if (scene.cards.size) dagre.layout(placed);
    evenWidths(placed.nodes().map((id) => placed.node(id)));
    layout = { signature, placed };
    return true;
  }

  // Cards that stand above each other share a centre, and dagre has left room for the widest.
  function evenWidths(boxes) {
    const widest = new Map();
    for (const { x, width } of boxes) widest.set(x, Math.max(width, widest.get(x) ?? 0));
    for (const box of boxes) box.width = widest.get(box.x);
  }

  const boxOf = (item) => layout.placed.node(idOf(item));

  // Where a wire meets a node, or the row of a column. `side` is -1 for the left and 1 for the right.
  function port(scene, item, side) {
    const box = boxOf(item);
    const row = item.node ? HEAD + FIELD * (scene.cards.get(item.node).indexOf(item) + 0.5) : box.height / 2;
    return { x: box.x + side * (box.width / 2 + 2), y: box.y - box.height / 2 + row };
  }

  function wire(scene, from, to) {
    // dagre's points alternate between gaps and ranks. Only those in the ranks steer around other cards.
    const bends = layout.placed.edge(idOf(from), idOf(to)).points.slice(1, -1).filter((_, index) => index % 2);
    const passes = bends.flatMap(({ x, y }) => [-1, 1].map((side) => ({ x: x + (side * NARROWEST) / 2, y })));
    const points = [port(scene, from, 1), ...passes, port(scene, to, -1)];
    const curves = points.slice(1).map(({ x, y }, index) => {
      const middle = (points[index].x + x) / 2;
      return `C${middle} ${points[index].y} ${middle} ${y} ${x} ${y}`;
    });
    const isLit = scene.lit?.has(from) && scene.lit.has(to);
    const d = `M${points[0].x} ${points[0].y}${curves.join("")}m-5 -3.5l4.5 3.5l-4.5 3.5`;
    return svg("path", { d, class: `wire ${isLit ? "lit" : scene.lit ? "dim" : ""}` });
  }

  function stop(item, attributes, ...children) {
    const link = html("a", { ...attributes, href: item.node ? addressOf(item.node, item) : addressOf(item) }, children);
    stops.set(link, item);
    return link;
  }

  function more(scene, items, side, className, word) {
    const hidden = new Set(items.flatMap((item) => item[side]).filter(scene.isLeftOut)).size;
    return hidden && html("span", { class: `more ${className}`, title: `${hidden} more ${word}` }, `+${hidden}`);
  }

  function card(scene, node, columns, picked) {
    const { x, y, width, height } = boxOf(node);
    const style = { left: `${x - width / 2}px`, top: `${y - height / 2}px`, width: `${width}px` };
    const isDim = !columns.length && scene.lit && !scene.lit.has(node);
    const items = columns.length ? columns : [node];
    return html(
      "div",
      { class: `card ${node === picked.node ? "picked" : isDim ? "dim" : ""}`, "data-status": node.health, style },
      stop(
        node,
        { class: "head", title: node.label, style: { height: `${HEAD}px` } },
        icon(node.kind),
        html("b", { class: "clipped" }, node.label),
        statusIcon(node.health),
        html("small", { class: "clipped" }, summary(node)),
      ),
      columns.map((column) =>
        stop(
          column,
          { class: "field", "aria-current": column === picked.column, style: { height: `${FIELD}px` } },
          html("code", { class: "clipped", title: column.name }, column.name),
          column.gaps.length && statusIcon("warned", "Not fully traced"),
        ),
      ),
      more(scene, items, "parents", "before", "upstream"),
      more(scene, items, "children", "after", "downstream"),
    );
  }

  const linkTo = (item) => [...stops.keys()].find((link) => stops.get(link) === item);

  // One link takes the Tab key, and the arrows lead from it to the rest.
  function makeTabStop(chosen) {
    for (const link of stops.keys()) link.tabIndex = link === chosen ? 0 : -1;
  }

  function draw(scene, picked) {
    const hadFocus = world.contains(document.activeElement);
    const isNew = arrange(scene);
    stops = new Map();
    world.replaceChildren(
      svg("svg", { class: "wires", "aria-hidden": true }, wiresOf(scene).map(([from, to]) => wire(scene, from, to))),
      ...[...scene.cards].map(([node, columns]) => card(scene, node, columns, picked)),
    );
    const centre = picked.node ?? scene.centre;
    const link = linkTo(picked.column ?? centre);
    makeTabStop(link ?? stops.keys().next().value);
    if (isNew && scene.cards.size) viewport.show(layout.placed.graph(), centre && boxOf(centre));
    else if (link) viewport.reveal(link);
    if (hadFocus) (link ?? byId("canvas")).focus();
  }

  // Gives the focus to the link that takes the Tab key.
  const focus = () => ([...stops.keys()].find((link) => link.tabIndex === 0) ?? byId("canvas")).focus();

  // The nearest link that way. Sideways, one that a wire leads to comes first.
  function neighbour(link, dx, dy) {
    const item = stops.get(link);
    const wired = dx ? item[dx < 0 ? "parents" : "children"] : [];
    const middleOf = (other) => {
      const box = other.getBoundingClientRect();
      return [box.x + box.width / 2, box.y + box.height / 2];
    };
    const [x, y] = middleOf(link);
    const choices = [...stops].flatMap(([other, its]) => {
      const [otherX, otherY] = middleOf(other);
      const ahead = (otherX - x) * dx + (otherY - y) * dy;
      const aside = Math.abs((otherX - x) * dy + (otherY - y) * dx);
      return ahead > 1 ? [{ other, cost: ahead + 4 * aside + (wired.includes(its) ? 0 : 1e6) }] : [];
    });
    return choices.sort((one, other) => one.cost - other.cost)[0]?.other;
  }

  const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  world.addEventListener("keydown", (event) => {
    if (!ARROWS[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = neighbour(event.target, ...ARROWS[event.key]) ?? event.target;
    makeTabStop(next);
    next.focus();
  });

  // From elsewhere an arrow leads into the graph, unless it has a use there: the panel scrolls up and down.
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (!ARROWS[key] || event.defaultPrevented || event.altKey || event.metaKey || event.shiftKey) return;
    if (target.closest("input, #canvas") || (target.closest("#panel") && !ARROWS[key][0])) return;
    event.preventDefault();
    focus();
  });

  return { draw, focus };
})();
