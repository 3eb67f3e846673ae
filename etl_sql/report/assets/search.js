// The search box. Names of nodes come first, then of columns, tests and rules, then what only other text mentions.

(() => {
  const input = byId("search");
  const list = byId("matches");
  const MOST = 60;
  const lower = (...texts) => texts.filter(Boolean).join(" ").toLowerCase();

  // `states` are the words for how it stands. In `shown`, `owner` is the table of a column or a rule.
  function entry(label, states, texts, shown) {
    const text = lower(label, ...states, ...texts);
    return { ...shown, label, name: lower(label), states: states.map((state) => lower(state)), text };
  }

  function ofNode(node) {
    const statuses = [node.status, node.health];
    const states = [statusName(node), ...statuses, ...statuses.map((status) => STATUS_NAMES[status])];
    const texts = [node.description, node.file, node.path, node.kind, kindOf(node), ...node.tags];
    const shown = { address: addressOf(node), status: node.health, kind: kindOf(node), detail: node.path };
    return entry(node.label, [...states, isHeld(node) && "held back"], texts, shown);
  }

  function ofColumn(column) {
    const { node, name, description } = column;
    const kind = node.kind === "export" ? "exported column" : "column";
    const shown = { address: addressOf(node, column), status: node.health, kind, owner: node.label, isPart: true };
    return entry(name, [], [`${node.label}.${name}`, description], shown);
  }

  function ofRule(node, rule) {
    const broken = rule.on_fail === "fail" ? "failed" : "warned";
    const status = rule.rows ? broken : node.rejected == null ? "none" : "passed";
    const shown = { address: addressOfRule(node, rule), status, kind: "rule", owner: node.label, isPart: true };
    return entry(rule.name, [], [`${node.label}.${rule.name}`, "rule", rule.check, rule.description], shown);
  }

  function ofTest(test) {
    const shown = { address: addressOfTest(test), status: test.status, kind: "test", isPart: true };
    return entry(test.name, [STATUS_NAMES[test.status]], ["test", test.file], shown);
  }

  const entries = [
    ...nodes.flatMap((node) => [
      ofNode(node),
      ...node.columns.map(ofColumn),
      ...node.rules.map((rule) => ofRule(node, rule)),
    ]),
    ...project.tests.map(ofTest),
  ];
  let matches = [];
  let active = 0;

  function find(query) {
    const words = query.split(/\s+/);
    const rank = ({ name, states, isPart }) => {
      const closeness = [name === query, states.includes(query), name.startsWith(query), name.includes(query), true];
      return 2 * closeness.indexOf(true) + (isPart ? 1.5 : 0);
    };
    // A table's name alone is no reason to list all of its columns and rules.
    const isOwn = ({ owner, name }) => !owner || name.includes(query) || !lower(owner).includes(query);
    const found = entries.filter((entry) =>
      query ? words.every((word) => entry.text.includes(word)) && isOwn(entry) : !entry.isPart,
    );
    return found.sort((one, other) => rank(one) - rank(other) || one.name.localeCompare(other.name));
  }

  function option({ label, owner, detail, status, kind }, index) {
    const name = [owner && faint([breakable(owner), "."]), breakable(label)];
    const item = html(
      "li",
      { role: "option", id: `match-${index}` },
      statusIcon(status),
      html("span", { class: "name" }, name, detail && faint(detail, "small")),
      faint(kind),
    );
    item.addEventListener("click", () => choose(index));
    return item;
  }

  function open() {
    const found = find(input.value.trim().toLowerCase());
    matches = found.slice(0, MOST);
    const remark = found.length ? found.length > MOST && `and ${number(found.length - MOST)} more` : "Nothing matches.";
    const last = remark && html("li", { class: "faint", role: "presentation" }, remark);
    list.replaceChildren(...present([matches.map(option), last]));
    setOpen(true);
    activate(0);
  }

  function setOpen(isOpen) {
    list.hidden = !isOpen;
    input.setAttribute("aria-expanded", isOpen);
    input.removeAttribute("aria-activedescendant");
  }

  function activate(index) {
    if (!matches.length) return;
    active = (index + matches.length) % matches.length;
    matches.forEach((_, other) => list.children[other].setAttribute("aria-selected", other === active));
    input.setAttribute("aria-activedescendant", `match-${active}`);
    list.children[active].scrollIntoView({ block: "nearest" });
  }

  function choose(index) {
    if (!matches[index]) return;
    input.value = "";
    // The graph keeps the focus when it is drawn again, and gives it to what is picked.
    graph.focus();
    const { address } = matches[index];
    if (location.hash === address) dispatchEvent(new Event("hashchange"));
    else location.hash = address;
  }

  const KEYS = {
    ArrowDown: () => (list.hidden ? open() : activate(active + 1)),
    ArrowUp: () => (list.hidden ? open() : activate(active - 1)),
    Enter: () => list.hidden || choose(active),
    Escape: () => byId("canvas").focus(),
  };
  input.addEventListener("keydown", (event) => {
    if (!KEYS[event.key] || event.isComposing) return;
    event.preventDefault();
    KEYS[event.key]();
  });
  input.addEventListener("input", open);
  input.addEventListener("click", open);
  input.addEventListener("blur", () => setOpen(false));
  // Or the box would lose the focus, and close, before the click arrives.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === input || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    input.focus();
    open();
  });
})();
