// Colours SQL, without changing a character of it.

const SQL_KEYWORDS = `all and anti as asc asof between by case cast cross desc distinct else end except exclude exists
  false filter from full group having ilike in inner intersect interval is join lateral left like limit not null offset
  on or order outer over partition pivot qualify recursive replace right select semi then true union unpivot using
  values when where window with`.split(/\s+/);
const SQL_TOKENS = {
  comment: /--.*|\/\*[^]*?\*\/|\{#[^]*?#\}/,
  template: /\{\{[^]*?\}\}|\{%[^]*?%\}/,
  string: /'[^']*'/,
  name: /"[^"]*"/,
  number: /\b\d+(?:\.\d+)?\b/,
  keyword: new RegExp(`\\b(?:${SQL_KEYWORDS.join("|")})\\b`),
};
const SQL_TOKEN = new RegExp(
  Object.entries(SQL_TOKENS).map(([kind, { source }]) => `(?<${kind}>${source})`).join("|"),
  "gi",
);

function sqlBlock(text) {
  const block = html("pre");
  let done = 0;
  for (const match of text.matchAll(SQL_TOKEN)) {
    const kind = Object.keys(SQL_TOKENS).find((name) => match.groups[name]);
    block.append(text.slice(done, match.index), html("span", { class: kind }, match[0]));
    done = match.index + match[0].length;
  }
  block.append(text.slice(done));
  return block;
}
