// Pans and zooms the graph, by pointer, wheel and keyboard.

const viewport = (() => {
  const canvas = byId("canvas");
  const world = byId("world");
  const MARGIN = 24;
  const LEGIBLE = 0.7;
  const pointers = new Map();
  let size = { width: 1, height: 1 };
  let [x, y, scale] = [0, 0, 1];
  let dragged = 0;

  function pan(dx, dy) {
    x += dx;
    y += dy;
    world.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
    world.classList.toggle("far", scale < 0.3);
  }

  const fittingScale = () =>
    Math.min(1.15, (canvas.clientWidth - 2 * MARGIN) / size.width, (canvas.clientHeight - 2 * MARGIN) / size.height);

  function zoom(factor, atX = canvas.clientWidth / 2, atY = canvas.clientHeight / 2) {
    const change = Math.max(Math.min(fittingScale(), 0.2), Math.min(2.5, scale * factor)) / scale;
    scale *= change;
    pan((atX - x) * (1 - change), (atY - y) * (1 - change));
  }

  function zoomAt(factor, clientX, clientY) {
    const frame = canvas.getBoundingClientRect();
    zoom(factor, clientX - frame.left, clientY - frame.top);
  }

  // Shows all of the graph. If that would be too small to read, it shows the part around `centre`, if there is one.
  function fit(centre) {
    scale = Math.max(fittingScale(), centre ? LEGIBLE : 0.001);
    const start = (room, length, middle) =>
      length * scale <= room - 2 * MARGIN + 1
        ? (room - length * scale) / 2
        : Math.min(MARGIN, Math.max(room - MARGIN - length * scale, room / 2 - middle * scale));
    x = start(canvas.clientWidth, size.width, centre?.x ?? 0);
    y = start(canvas.clientHeight, size.height, centre?.y ?? 0);
    pan(0, 0);
  }

  function reveal(element) {
    const [frame, box] = [canvas, element].map((item) => item.getBoundingClientRect());
    const shift = (low, high) => Math.max(0, frame[low] + 8 - box[low]) + Math.min(0, frame[high] - 8 - box[high]);
    pan(shift("left", "right"), shift("top", "bottom"));
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button === 0) pointers.set(event.pointerId, event);
    dragged = 0;
  });
  addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    const other = [...pointers.values()].find((pointer) => pointer !== before);
    const apart = (one, two) => Math.hypot(one.clientX - two.clientX, one.clientY - two.clientY);
    if (other) zoomAt(apart(event, other) / (apart(before, other) || 1), other.clientX, other.clientY);
    else pan(event.clientX - before.clientX, event.clientY - before.clientY);
    dragged += apart(event, before);
    pointers.set(event.pointerId, event);
  });
  const release = (event) => pointers.delete(event.pointerId);
  addEventListener("pointerup", release);
  addEventListener("pointercancel", release);
  // A drag that began on a card is not a click on it.
  canvas.addEventListener("click", (event) => {
    if (dragged > 4 && event.detail) event.preventDefault();
  });
  canvas.addEventListener("dragstart", (event) => event.preventDefault());
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    zoomAt(Math.exp(-pixels * (event.ctrlKey ? 0.01 : 0.002)), event.clientX, event.clientY);
  });
  canvas.addEventListener("focusin", ({ target }) => {
    if (target !== canvas && target.matches(":focus-visible")) reveal(target);
  });

  const zoomIn = () => zoom(1.25);
  const zoomOut = () => zoom(0.8);
  const KEYS = {
    "+": zoomIn,
    "=": zoomIn,
    "-": zoomOut,
    0: () => fit(),
    ArrowLeft: () => pan(60, 0),
    ArrowRight: () => pan(-60, 0),
    ArrowUp: () => pan(0, 60),
    ArrowDown: () => pan(0, -60),
  };
  canvas.addEventListener("keydown", (event) => {
    if (!KEYS[event.key] || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEYS[event.key]();
  });
  byId("zoom-in").addEventListener("click", zoomIn);
  byId("zoom-out").addEventListener("click", zoomOut);
  byId("zoom-fit").addEventListener("click", () => fit());

  function show(newSize, centre) {
    size = newSize;
    fit(centre);
  }

  return { show, reveal };
})();
