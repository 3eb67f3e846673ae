// The project's document, with positions turned into links that lead both ways.

const project = JSON.parse(byId("document").textContent);
const { nodes } = project;

for (const node of nodes) {
  node.children = [];
  node.parents = node.inputs.map((index) => nodes[index]);
  node.parents.forEach((parent) => parent.children.push(node));
  node.tests = node.tests.map((index) => project.tests[index]);
  node.health = healthOf(node);
  for (const column of node.columns) {
    column.node = node;
    column.children = [];
    column.parents = column.origins.map(([table, index]) => nodes[table].columns[index]);
    column.parents.forEach((parent) => parent.children.push(column));
  }
}

// A table that was built is no better than its tests.
function healthOf(node) {
  const results = node.tests.map((test) => test.status);
  if (node.status === "failed" || results.includes("failed")) return "failed";
  return node.status === "built" && (node.warned || results.includes("warned")) ? "warned" : node.status;
}

function kindOf(node) {
  if (node.kind === "model") return node.materialized;
  return node.medium ? `${node.medium} ${node.kind}` : node.kind;
}

// An export is named after its table, so in a list the two need telling apart.
const titleOf = (node) => (node.kind === "export" ? `${node.label} (export)` : node.label);

// The models that read this column's table in a way that is not traced, and so may use the column too.
const untracedReaders = (column) =>
  column.node.children.filter((child) => !child.columns.length || child.columns.some((other) => other.gaps.length));

function addressOf(node, column) {
  const parts = { node: node.key, ...(column && { column: column.name }) };
  return `#${new URLSearchParams(parts)}`;
}

function pickedAt(hash) {
  const parts = new URLSearchParams(hash.slice(1));
  const node = nodes.find(({ key }) => key === parts.get("node"));
  return { node, column: node?.columns.find(({ name }) => name === parts.get("column")) };
}
