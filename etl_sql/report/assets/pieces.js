// The small parts that the panel is made of.

const faint = (text, tag = "span") => html(tag, { class: "faint" }, text);
const breakable = (name) => name.split(/(?<=_)/).map((part) => [part, html("wbr")]);
const prose = (text) => text && html("p", { class: "prose" }, text);
const under = (text) => text && html("p", { class: "under" }, text);
const note = (status, ...text) => html("p", { class: "note" }, statusIcon(status, "Note"), html("span", {}, text));
const rows = (items) => items.length && html("ul", { class: "rows" }, items);
const chips = (items) => items.length && html("div", { class: "chips" }, items);

function section(title, count, content) {
  const heading = html("h3", {}, title, count && html("span", {}, number(count)));
  return content && html("section", { "aria-label": title }, heading, content);
}

function linkRow(href, status, name, remark) {
  const parts = [statusIcon(status), html("span", {}, breakable(name)), faint(remark)];
  return html(href ? "a" : "div", { class: "row", href }, parts);
}

const nodeRow = (node, remark) => html("li", {}, linkRow(addressOf(node), node.health, titleOf(node), remark));

function testResult(test) {
  const found = test.rows && test.status !== "passed" ? ` · ${counted(test.rows, "row")}` : "";
  return STATUS_NAMES[test.status] + found;
}
