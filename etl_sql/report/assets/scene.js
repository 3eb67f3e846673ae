// Chooses what the graph shows: everything, a node's neighbourhood, or a column's trail.

const SMALL_PROJECT = 40; // nodes, up to which all of them can be read at once
const MOST_AT_ONE_STEP = 10;

// What lies upstream and downstream of a node or a column. Where a step has too many, those in trouble come first.
function around(start, steps = Infinity, widest = Infinity) {
  const found = new Set([start]);
  const urgency = (item) => Object.keys(STATUS_NAMES).indexOf((item.node ?? item).health);
  for (const side of ["parents", "children"]) {
    let edge = [start];
    for (let step = 0; step < steps && edge.length; step++) {
      const next = new Set(edge.flatMap((item) => item[side]).filter((item) => !found.has(item)));
      edge = [...next].sort((one, other) => urgency(one) - urgency(other)).slice(0, widest);
      edge.forEach((item) => found.add(item));
    }
  }
  return found;
}

// Where to begin in a project that is too large to show whole.
function startingPoint() {
  const links = (node) => Math.min(node.parents.length, 3) * Math.min(node.children.length, 4);
  const busiest = nodes.reduce((best, node) => (links(node) > links(best) ? node : best));
  return nodes.find((node) => node.health === "failed") ?? busiest;
}

// `cards` maps each node to the columns to show on it. `items` are the nodes, or the columns, that wires join.
function sceneOf({ node, column }, steps) {
  const isWhole = steps === Infinity;
  if (column) {
    const items = around(column, steps, isWhole ? Infinity : MOST_AT_ONE_STEP);
    const tables = new Set([...items].map((item) => item.node));
    const shown = nodes.filter((other) => tables.has(other));
    const cards = new Map(shown.map((other) => [other, other.columns.filter((item) => items.has(item))]));
    const trail = around(column);
    const extent = `${items.size < trail.size ? `${items.size} of ` : ""}${counted(trail.size, "column")}`;
    const isLeftOut = (item) => trail.has(item) && !items.has(item);
    const name = html("b", {}, `${node.label}.${column.name}`);
    return { cards, items, lit: items, isLeftOut, caption: ["Lineage of ", name, ` · ${extent}`] };
  }
  const centre = node ?? (isWhole && nodes.length <= SMALL_PROJECT ? undefined : startingPoint());
  const items = isWhole ? new Set(nodes) : around(centre, steps, MOST_AT_ONE_STEP);
  const cards = new Map(nodes.filter((other) => items.has(other)).map((other) => [other, []]));
  const caption = isWhole
    ? [`The whole project · ${counted(nodes.length, "node")}`]
    : ["Around ", html("b", {}, centre.label), ` · ${items.size} of ${counted(nodes.length, "node")}`];
  return { cards, items, centre, lit: node && around(node), isLeftOut: (other) => !items.has(other), caption };
}
