// Elements are built from text nodes alone. Nothing on this page is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

/** `el("td.number", {title: "…"}, "text", child)`. Children that are null or false are left out. */
export function el(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name === "onclick") node.addEventListener("click", value);
    else node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(2).filter((child) => child != null && child !== false);

/** Replace a panel's content if it changed. Focus stays on the element with the same `data-key`. */
export function fill(id, ...children) {
  const panel = byId(id);
  const next = panel.cloneNode(false);
  next.append(...present(children));
  if (next.isEqualNode(panel)) return;
  const focused = panel.contains(document.activeElement) && document.activeElement.dataset.key;
  panel.replaceChildren(...next.childNodes);
  if (focused) panel.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

export const count = (value) => value.toLocaleString("en");

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; bytes >= 1000 && unit < units.length - 1; unit++) bytes /= 1024;
  return `${unit ? bytes.toFixed(1) : bytes} ${units[unit]}`;
}

export function duration(ms) {
  if (ms == null) return "";
  if (ms < 1000) return `${ms < 10 ? ms.toFixed(1) : Math.round(ms)} ms`;
  const [unit, length] = ms < 60e3 ? ["s", 1e3] : ms < 3600e3 ? ["min", 60e3] : ["h", 3600e3];
  return `${+(ms / length).toFixed(1)} ${unit}`;
}

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
