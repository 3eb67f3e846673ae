// The details beside the graph: of the picked node, or else of the project.

const panel = (() => {
  const element = byId("panel");
  let shown = null;

  const faint = (text, tag = "span") => html(tag, { class: "faint" }, text);
  const breakable = (name) => name.split(/(?<=_)/).map((part) => [part, html("wbr")]);
  const prose = (text) => text && html("p", { class: "prose" }, text);
  const under = (text) => text && html("p", { class: "under" }, text);
  const note = (status, text) => html("p", { class: "note" }, statusIcon(status, "Note"), text);
  const rows = (items) => items.length && html("ul", { class: "rows" }, items);
  const chips = (items) => items.length && html("div", { class: "chips" }, items);

  function section(title, count, content) {
    const heading = html("h3", {}, title, count && html("span", {}, number(count)));
    return content && html("section", { "aria-label": title }, heading, content);
  }

  function figures(pairs) {
    const cell = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
    const cells = pairs.filter(Boolean).map(cell);
    return cells.length && html("dl", { class: "figures" }, cells);
  }

  const nodeChip = (node) =>
    html("a", { class: "chip", href: addressOf(node) }, statusIcon(node.health), html("span", {}, titleOf(node)));

  function columnChip(column) {
    const { node } = column;
    const name = html("span", {}, faint(`${node.label}.`), column.name);
    return html("a", { class: "chip", href: addressOf(node, column), title: kindOf(node) }, icon(node.kind), name);
  }

  function trail(column) {
    const { node, parents, children, gaps } = column;
    const unclear = untracedReaders(column).map(({ label }) => label);
    const isLoaded = node.kind === "seed" || node.kind === "source";
    const beginning = isLoaded ? `Loaded by this ${node.kind}.` : "Made here, from no other column.";
    const end = unclear.length ? null : faint("Feeds no other column.");
    return html(
      "div",
      { class: "trail" },
      parents.length ? [faint("Comes from"), chips(parents.map(columnChip))] : !gaps.length && faint(beginning),
      gaps.map((gap) => note("warned", `${parents.length ? "Traced in part" : "Cannot be traced"}. ${gap}`)),
      children.length ? [faint("Feeds"), chips(children.map(columnChip))] : end,
      unclear.length && note("warned", `It may also feed ${unclear.join(", ")}, which cannot be fully traced.`),
    );
  }

  function columnRow(column, isTraced) {
    return html(
      "li",
      { class: isTraced && "traced" },
      html(
        "a",
        { class: "row", href: addressOf(column.node, !isTraced && column), "aria-expanded": String(isTraced) },
        html("code", {}, column.name),
        column.gaps.length && statusIcon("warned", "Not fully traced"),
        html("code", { class: "faint clipped", title: column.type }, column.type.toLowerCase()),
      ),
      under(column.description),
      isTraced && trail(column),
    );
  }

  function testRow(test) {
    const found = test.rows && test.status !== "passed" ? ` · ${counted(test.rows, "row")}` : "";
    const [name, result] = [html("span", {}, breakable(test.name)), faint(STATUS_NAMES[test.status] + found)];
    const summary = html("summary", { class: "row" }, statusIcon(test.status), name, result);
    return html("li", {}, html("details", {}, summary, under(test.file), test.sql && sqlBlock(test.sql)));
  }

  function ruleRow(rule, node) {
    const [status, verb] = rule.on_fail === "warn" ? ["warned", "warned"] : ["failed", "rejected"];
    const wasChecked = node.rows != null || node.rejected;
    const count = wasChecked ? `${number(rule.rows)} ${verb}` : `on fail: ${rule.on_fail}`;
    const width = `${Math.min(100, (100 * rule.rows) / (node.rows + node.rejected || 1))}%`;
    return html(
      "li",
      {},
      html("div", { class: "row" }, html("span", {}, rule.name), rule.rows ? html("b", {}, count) : faint(count)),
      under(rule.description),
      under(rule.check && html("code", {}, rule.check)),
      rule.rows && html("div", { class: "share", "data-status": status }, html("div", { style: { width } })),
    );
  }

  function statusName(node) {
    if (node.health === "failed" && node.status !== "failed") return "A test failed";
    return node.kind === "export" && node.health === "built" ? "Written" : STATUS_NAMES[node.health];
  }

  function statusNote(node) {
    const kept = node.rows == null ? "" : " The row count is that of the last good run.";
    if (node.status === "skipped") return note("skipped", `Skipped, because ${node.reason ?? "its table was"}.${kept}`);
    if (node.status === "failed") return note("failed", `It failed when it last ran.${kept}`);
    return node.status === "unpublished" && note("unpublished", `Built by a run that did not publish.${kept}`);
  }

  function ofNode(node, traced) {
    const unknown = faint("Not known until it is built.", "p");
    const columns = node.columns.map((column) => columnRow(column, column === traced));
    const pill = html("span", { class: "pill", "data-status": node.health }, icon(node.health), statusName(node));
    const where = [kindOf(node), node.schema && `in ${node.schema}`].filter(Boolean).join(" ");
    const tags = node.tags.map((tag) => html("span", { class: "chip" }, tag));
    return [
      html("div", { class: "title" }, html("h2", {}, breakable(node.label)), pill),
      faint(`${where} · ${node.path || node.file}`, "p"),
      prose(node.description),
      tags.length && html("div", { class: "chips tags" }, tags),
      statusNote(node),
      figures([
        node.rows != null && ["Rows", number(node.rows)],
        node.rules.length && node.status !== "none" && ["Rejected", number(node.rejected)],
        node.warned && ["Warned", number(node.warned)],
        node.seconds != null && ["Time taken", duration(node.seconds)],
      ]),
      section("Rows over past runs", 0, node.history.length > 1 && rowChart(node.history)),
      section("Columns", columns.length, rows(columns) || unknown),
      section("Rules", node.rules.length, rows(node.rules.map((rule) => ruleRow(rule, node)))),
      section("Tests", node.tests.length, rows(node.tests.map(testRow))),
      section("SQL", 0, node.sql && sqlBlock(node.sql)),
      section("Reads", node.parents.length, chips(node.parents.map(nodeChip))),
      section("Read by", node.children.length, chips(node.children.map(nodeChip))),
      node.seconds != null && section("Last ran", 0, faint(moment(node.at), "p")),
    ];
  }

  function nodeRow(node, remark) {
    const parts = [statusIcon(node.health), html("span", { class: "clipped" }, titleOf(node)), faint(remark)];
    return html("li", {}, html("a", { class: "row", href: addressOf(node) }, parts));
  }

  function ranking(title, field, remark) {
    const top = nodes.filter((node) => node[field]).sort((one, other) => other[field] - one[field]);
    return section(title, 0, rows(top.slice(0, 5).map((node) => nodeRow(node, remark(node[field])))));
  }

  function ofProject() {
    const count = (...kinds) => number(nodes.filter(({ kind }) => kinds.includes(kind)).length);
    const troubled = ["failed", "warned"].flatMap((health) => nodes.filter((node) => node.health === health));
    const tested = new Set(nodes.flatMap(({ tests }) => tests));
    const others = project.tests.filter((test) => !tested.has(test));
    const keys = { "/": "Search", "← → ↑ ↓": "Move in the graph", "+ − 0": "Zoom, and fit", Esc: "Step back" };
    const keyRow = ([key, use]) => html("li", { class: "row" }, html("span", {}, use), html("kbd", {}, key));
    return [
      html("h2", {}, project.label),
      faint(`Target ${project.target} · written ${moment(project.at)}`, "p"),
      prose(project.description),
      figures([
        ["Inputs", count("seed", "source")],
        ["Models", count("model")],
        ["Tests", number(project.tests.length)],
        ["Exports", count("export")],
      ]),
      prose("Pick a table for its details, then one of its columns to see where it comes from and what it feeds."),
      section("Needs a look", troubled.length, rows(troubled.map((node) => nodeRow(node, statusName(node))))),
      ranking("Most rejected rows", "rejected", (value) => counted(value, "row")),
      ranking("Slowest", "seconds", duration),
      section("Other tests", others.length, rows(others.map(testRow))),
      section("Keys", 0, rows(Object.entries(keys).map(keyRow))),
    ];
  }

  function show({ node, column }) {
    const focused = element.contains(document.activeElement) && document.activeElement;
    const position = [...element.querySelectorAll("a.row")].indexOf(focused);
    const isSame = node === shown;
    element.replaceChildren(...present(node ? ofNode(node, column) : ofProject()));
    if (!isSame) element.scrollTop = 0;
    shown = node;
    element.querySelector(".traced")?.scrollIntoView({ block: "nearest" });
    // The link that had the focus is gone, and a keyboard user must not be sent back to the top of the page.
    const successor = element.querySelector(".traced a") ?? (isSame && element.querySelectorAll("a.row")[position]);
    if (focused) (successor || element).focus({ preventScroll: true });
  }

  return { show };
})();
