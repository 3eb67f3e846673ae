// Ties the parts together. What is picked lives in the address, so links and the Back button work.

(() => {
  const REACHES = new Map([[1, "1 step"], [2, "2 steps"], [4, "4 steps"], [Infinity, "All"]]);
  let reach = nodes.length > SMALL_PROJECT ? 2 : Infinity;

  function drawGraph() {
    const picked = pickedAt(location.hash);
    const scene = sceneOf(picked, nodes.length ? reach : Infinity);
    // The caption comes first, since on a narrow screen it takes room from the graph.
    byId("caption").replaceChildren(...scene.caption);
    graph.draw(scene, picked);
    [...REACHES.keys()].forEach((steps, index) => {
      byId("reach").children[index].setAttribute("aria-pressed", steps === reach);
    });
  }

  function show() {
    drawGraph();
    panel.show(pickedAt(location.hash));
  }

  for (const [steps, label] of REACHES) {
    const button = byId("reach").appendChild(html("button", { class: "tool" }, label));
    button.addEventListener("click", () => {
      reach = steps;
      byId("caption").replaceChildren("Laying out…");
      // A large layout blocks the page, so those words are painted first.
      requestAnimationFrame(() => setTimeout(drawGraph));
    });
  }

  for (const [status, name] of Object.entries(STATUS_NAMES)) {
    const count = nodes.filter(({ health }) => health === status).length;
    if (count) byId("legend").append(html("li", {}, statusIcon(status), `${name} ${number(count)}`));
  }

  byId("last-run").append(...trouble.headline());

  byId("theme").append(icon("theme"));
  byId("theme").addEventListener("click", () => {
    const { dataset } = document.documentElement;
    const now = dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
    dataset.theme = now === "dark" ? "light" : "dark";
  });

  addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.defaultPrevented) return;
    const { node, column, rule, test } = pickedAt(location.hash);
    if (node || test) location.hash = node && (column || rule || test) ? addressOf(node) : "";
  });
  addEventListener("hashchange", show);
  show();
})();
