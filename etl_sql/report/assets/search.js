// The search box. Names of nodes come first, then columns, then what only a description, tag or path mentions.

(() => {
  const input = byId("search");
  const list = byId("matches");
  const MOST = 60;
  const lower = (...texts) => texts.join(" ").toLowerCase();
  const entries = nodes.flatMap((node) => [
    { node, name: lower(node.label), text: lower(node.label, node.description, node.file, node.health, ...node.tags) },
    ...node.columns.map((column) => ({
      node,
      column,
      name: lower(column.name),
      text: lower(`${node.label}.${column.name}`, column.description),
    })),
  ]);
  let matches = [];
  let active = 0;

  function find(query) {
    const words = query.split(/\s+/);
    const rank = ({ name, column }) => {
      const closeness = [name === query, name.startsWith(query), name.includes(query)].indexOf(true);
      return (closeness < 0 ? 6 : 2 * closeness) + (column ? 1.5 : 0);
    };
    // A table's name alone is no reason to list all of its columns.
    const isOwn = ({ node, column, name }) => !column || name.includes(query) || !lower(node.label).includes(query);
    const found = entries.filter((entry) =>
      query ? words.every((word) => entry.text.includes(word)) && isOwn(entry) : !entry.column,
    );
    return found.sort((one, other) => rank(one) - rank(other) || one.name.localeCompare(other.name));
  }

  function option({ node, column }, index) {
    const name = column ? [html("span", { class: "faint" }, `${node.label}.`), column.name] : node.label;
    const item = html(
      "li",
      { role: "option", id: `match-${index}` },
      statusIcon(node.health),
      html("span", { class: "clipped" }, name),
      html("span", { class: "faint" }, column ? "column" : kindOf(node)),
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
    location.hash = addressOf(matches[index].node, matches[index].column);
    input.value = "";
    byId("panel").focus();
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
