// Makes elements and formats values. Text only ever becomes text nodes, so none of it can be read as markup.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // The page's policy forbids style attributes, and allows this.
    if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const RING = "M8 1.75a6.25 6.25 0 1 0 .01 0z";
const ICONS = {
  seed: "M4 1.75h5l3.5 3.5v9h-8.5zM9 1.75v3.5h3.5",
  source: "M2.75 4c0-3 10.5-3 10.5 0s-10.5 3-10.5 0v8c0 3 10.5 3 10.5 0v-8M2.75 8c0 3 10.5 3 10.5 0",
  model: "M2 2.75h12v10.5h-12zM2 6.25h12M6 6.25v7",
  rejects: "M2 2.75h12l-4.5 5.5v5l-3-1.5v-3.5z",
  export: "M8 10v-8M5 5l3-3 3 3M2.75 9.5v4h10.5v-4",
  built: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9`,
  passed: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9`,
  warned: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.01",
  failed: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65h-5.2l-3.65-3.65v-5.2zM6 6l4 4M10 6l-4 4",
  skipped: `${RING}M5.25 8h5.5`,
  interrupted: `${RING}M6.25 6.25h3.5v3.5h-3.5z`,
  unpublished: `${RING}M6.5 5.75v4.5M9.5 5.75v4.5`,
  none: RING,
  theme: `${RING}M8 2v12M8 5h5M8 8h6M8 11h5`,
};
const STATUS_NAMES = {
  failed: "Failed",
  interrupted: "Interrupted",
  warned: "Warned",
  skipped: "Skipped",
  unpublished: "Not published",
  built: "Built",
  passed: "Passed",
  none: "Not run",
};

const icon = (name, attributes = { "aria-hidden": true }) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", ...attributes }, svg("path", { d: ICONS[name] }));
const statusIcon = (status, label = STATUS_NAMES[status]) =>
  icon(status, { "data-status": status, role: "img", "aria-label": label });

const number = (value) => value.toLocaleString("en");
const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const moment = (iso) => new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

function duration(seconds) {
  if (seconds < 1) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}
