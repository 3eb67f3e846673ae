// The project's document, with positions turned into links that lead both ways.

const project = JSON.parse(byId("document").textContent);
const { nodes, failures } = project;

for (const test of project.tests) {
  test.nodes = [];
  test.failure = failures[test.failure];
  if (test.failure) test.failure.test = test;
}

for (const node of nodes) {
  node.children = [];
  node.parents = node.inputs.map((index) => nodes[index]);
  node.parents.forEach((parent) => parent.children.push(node));
  node.tests = node.tests.map((index) => project.tests[index]);
  node.tests.forEach((test) => test.nodes.push(node));
  node.failure = failures[node.failure];
  if (node.failure && node.kind !== "rejects") node.failure.node = node;
  node.holders = node.held_by.map((index) => failures[index]);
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

const isHeld = (node) => node.status === "unpublished" || node.status === "skipped";

function statusName(node) {
  if (node.health === "failed" && node.status !== "failed") return "A test failed";
  return node.kind === "export" && node.health === "built" ? "Written" : STATUS_NAMES[node.health];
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

// A test of several tables is shown with the first, and one of no table with the project.
const addressOfTest = (test) =>
  `#${new URLSearchParams({ ...(test.nodes.length && { node: test.nodes[0].key }), test: test.name })}`;
const addressOfRule = (node, rule) => `#${new URLSearchParams({ node: node.key, rule: rule.name })}`;

function pickedAt(hash) {
  const parts = new URLSearchParams(hash.slice(1));
  const node = nodes.find(({ key }) => key === parts.get("node"));
  const named = (items, part) => items?.find(({ name }) => name === parts.get(part));
  return {
    node,
    column: named(node?.columns, "column"),
    rule: named(node?.rules, "rule"),
    test: named(project.tests, "test"),
  };
}
