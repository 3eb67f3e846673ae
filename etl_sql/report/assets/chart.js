// A table's row count over the runs that built it. The scale starts at zero, so a small change looks small.

function rowChart(history) {
  const [WIDTH, TOP, BASE] = [380, 6, 62];
  const most = Math.max(1, ...history.map(({ rows }) => rows));
  const left = 14 + 6.5 * number(most).length;
  const step = (WIDTH - 4 - left) / (history.length - 1);
  const points = history.map(({ rows }, index) => [left + index * step, BASE - ((BASE - TOP) * rows) / most]);
  const line = `M${points.join("L")}`;
  const level = (y, value) => [
    svg("path", { class: "rule", d: `M${left} ${y}H${WIDTH - 4}` }),
    svg("text", { x: left - 9, y: y + 3, "text-anchor": "end" }, number(value)),
  ];
  const dot = ({ at, rows, published }, index) =>
    svg(
      "circle",
      { cx: points[index][0], cy: points[index][1], r: 2.75, class: !published && "hollow" },
      svg("title", {}, `${counted(rows, "row")}, ${moment(at)}${published ? "" : ", in a run that did not publish"}`),
    );
  const label = `Rows in the last ${history.length} builds: ${history.map(({ rows }) => number(rows)).join("; ")}`;
  return html(
    "figure",
    { class: "chart" },
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${BASE + 18}`, role: "img", "aria-label": label },
      svg("path", { class: "area", d: `${line}V${BASE}H${left}z` }),
      level(TOP, most),
      level(BASE, 0),
      svg("path", { class: "line", d: line }),
      history.map(dot),
      svg("text", { x: left, y: BASE + 15 }, moment(history[0].at)),
      svg("text", { x: WIDTH - 4, y: BASE + 15, "text-anchor": "end" }, moment(history.at(-1).at)),
    ),
  );
}
