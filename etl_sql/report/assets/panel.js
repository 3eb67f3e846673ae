// The details beside the graph: of the picked node, or else of the project.

const panel = (() => {
  const element = byId("panel");
  let shown = null;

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

  function testRow(test, picked) {
    const name = html("span", {}, breakable(test.name));
    const summary = html("summary", { class: "row" }, statusIcon(test.status), name, faint(testResult(test)));
    const inside = [under(test.file), trouble.ofTest(test), test.sql && sqlBlock(test.sql)];
    const isPicked = test === picked;
    return html("li", { class: isPicked && "marked" }, html("details", { open: isPicked }, summary, inside));
  }

  function ruleRow(rule, node, picked) {
    const [status, verb] = rule.on_fail === "warn" ? ["warned", "warned"] : ["failed", "rejected"];
    const count = node.rejected == null ? `on fail: ${rule.on_fail}` : `${number(rule.rows)} ${verb}`;
    const width = `${Math.min(100, (100 * rule.rows) / (node.rows + node.rejected || 1))}%`;
    const hasShare = rule.rows && node.rows != null;
    return html(
      "li",
      { class: rule === picked && "marked" },
      html("div", { class: "row" }, html("span", {}, rule.name), rule.rows ? html("b", {}, count) : faint(count)),
      under(rule.description),
      under(rule.check && html("code", {}, rule.check)),
      hasShare && html("div", { class: "share", "data-status": status }, html("div", { style: { width } })),
    );
  }

  // When a node's last step was not published, each set of counts says whose it is.
  function countsOf(node) {
    const cells = (counts) => [
      counts.rows != null && ["Rows", number(counts.rows)],
      node.rules.length && counts.rejected != null && ["Rejected", number(counts.rejected)],
      counts.warned && ["Warned", number(counts.warned)],
    ];
    const time = node.seconds != null && ["Time taken", duration(node.seconds)];
    if (!node.run) return figures([...cells(node), time]);
    const published = node.counted_in ? node.published : node;
    const label = node.kind === "export" ? "As last written" : "As published earlier";
    return [
      section(`In run ${node.run}`, 0, figures([...(node.counted_in ? cells(node) : []), time])),
      section(label, 0, published && figures(cells(published))),
    ];
  }

  function ofNode({ node, column: traced, rule: pickedRule, test: pickedTest }) {
    const wrong = trouble.ofNode(node);
    const rules = rows(node.rules.map((rule) => ruleRow(rule, node, pickedRule)));
    const areCountsOld = node.run && !node.counted_in && node.rejected != null;
    const caveat = areCountsOld && under("Counted when it was last published.");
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
      wrong.note,
      countsOf(node),
      wrong.next,
      section("Rows over past runs", 0, node.history.length > 1 && rowChart(node.history)),
      section("Columns", columns.length, rows(columns) || unknown),
      section("Rules", node.rules.length, rules && [caveat, rules]),
      section("Tests", node.tests.length, rows(node.tests.map((test) => testRow(test, pickedTest)))),
      section("SQL", 0, node.sql && sqlBlock(node.sql)),
      section("Reads", node.parents.length, chips(node.parents.map(nodeChip))),
      section("Read by", node.children.length, chips(node.children.map(nodeChip))),
      node.seconds != null && section("Last ran", 0, faint(moment(node.at), "p")),
    ];
  }

  function ranking(title, field, remark) {
    const top = nodes.filter((node) => node[field]).sort((one, other) => other[field] - one[field]);
    return section(title, 0, rows(top.slice(0, 5).map((node) => nodeRow(node, remark(node[field])))));
  }

  function ofProject(picked) {
    const count = (...kinds) => number(nodes.filter(({ kind }) => kinds.includes(kind)).length);
    const others = project.tests.filter((test) => !test.nodes.length);
    const hint = "Pick a table for its details, then one of its columns to see where it comes from and what it feeds.";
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
      (project.last_run?.result ?? "ok") === "ok" && prose(hint),
      trouble.ofProject(),
      ranking("Most rejected rows", "rejected", (value) => counted(value, "row")),
      ranking("Slowest", "seconds", duration),
      section("Other tests", others.length, rows(others.map((test) => testRow(test, picked.test)))),
      section("Keys", 0, rows(Object.entries(keys).map(keyRow))),
    ];
  }

  function show(picked) {
    const { node } = picked;
    const focused = element.contains(document.activeElement) && document.activeElement;
    const position = [...element.querySelectorAll("a.row")].indexOf(focused);
    const isSame = node === shown;
    element.replaceChildren(...present(node ? ofNode(picked) : ofProject(picked)));
    if (!isSame) element.scrollTop = 0;
    shown = node;
    element.querySelector(".traced, .marked")?.scrollIntoView({ block: "nearest" });
    // The link that had the focus is gone, and a keyboard user must not be sent back to the top of the page.
    const marked = element.querySelector(".traced a, .marked summary");
    const successor = marked ?? (isSame && element.querySelectorAll("a.row")[position]);
    if (focused) (successor || element).focus({ preventScroll: true });
  }

  return { show };
})();
