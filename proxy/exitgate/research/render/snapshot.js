// Writes the live page as static HTML, with its computed styles in place of its style sheets and scripts.
// The converter then judges what a reader can see, as it does for any page. Only what takes a layout is
// judged here: text that has no box, or whose box lies outside the page or outside what clips it.
(prefix, limit) => {
  const COPIED = [
    "display", "visibility", "opacity", "color", "-webkit-text-fill-color", "-webkit-text-stroke",
    "text-shadow", "background-color", "background-image", "background-clip", "font-size", "white-space",
    "position", "clip", "clip-path", "filter", "mask-image", "content-visibility",
  ];
  const VOID = /^(area|base|br|col|embed|hr|img|input|meta|source|track|wbr)$/;
  const OMITTED = /^(style|link|noscript|template|iframe|noembed|noframes|textarea|select)$/;
  const RAW_TEXT = /^(xmp|plaintext|listing)$/;
  const NAME = /^[a-z][a-z0-9:_-]*$/;
  const MIN_SIZE = 3;

  // A form's controls shadow its properties, in this world too: <input name="childNodes">.
  const own = (type, name) => Function.call.bind(Object.getOwnPropertyDescriptor(type.prototype, name).get);
  const [childNodes, textContent] = [own(Node, "childNodes"), own(Node, "textContent")];
  const [localName, attributes] = [own(Element, "localName"), own(Element, "attributes")];
  const shadowRoot = own(Element, "shadowRoot");
  const boxOf = Function.call.bind(Element.prototype.getBoundingClientRect);

  const escape = (text) => text.slice(0, limit).replace(/[&<>"]/g, (char) => `&#${char.charCodeAt(0)};`);
  const hidden = (text) => (text.trim() ? `<span style="display:none!important">${escape(text)}</span>` : "");
  const classes = new Map();
  const range = new Range();

  const classOf = (style) => {
    const value = (name) => style.getPropertyValue(name).replace(/url\(.*/s, "url(x)").replace(/[<{};]/g, "");
    const css = COPIED.map((name) => `${name}:${value(name)}!important`).join(";");
    if (!classes.has(css)) {
      classes.set(css, `${prefix}-${classes.size}`);
      size += css.length;
    }
    return classes.get(css);
  };

  // A box that scrolls shows all that it holds, unless it is too small to show anything.
  const clipped = (area, element, style) => {
    if (style.display === "inline" || style.display === "contents" || style.overflow === "visible") return area;
    const box = boxOf(element);
    if (box.width < MIN_SIZE || box.height < MIN_SIZE) return { left: 0, right: 0, top: 0, bottom: 0 };
    const along = (overflow, start, end) =>
      /auto|scroll/.test(overflow) ? { [start]: start === "left" && style.direction === "rtl" ? -Infinity : box[start], [end]: Infinity }
      : overflow === "visible" ? {}
      : { [start]: Math.max(area[start], box[start]), [end]: Math.min(area[end], box[end]) };
    return { ...area, ...along(style.overflowX, "left", "right"), ...along(style.overflowY, "top", "bottom") };
  };

  const shows = (text, area) => {
    range.selectNodeContents(text);
    return [...range.getClientRects()].some(
      (box) =>
        Math.min(box.right, area.right) - Math.max(box.left, area.left) >= 1 &&
        Math.min(box.bottom, area.bottom) - Math.max(box.top, area.top) >= MIN_SIZE,
    );
  };

  const childrenOf = (element) => {
    const assigned = element instanceof HTMLSlotElement ? element.assignedNodes() : [];
    return assigned.length ? assigned : [...childNodes(shadowRoot(element) ?? element)];
  };

  const write = (node, area, inHead) => {
    if (node instanceof Text) {
      return inHead || !node.data.trim() || shows(node, area) ? escape(node.data) : hidden(node.data);
    }
    if (!(node instanceof Element)) return "";
    const name = localName(node).toLowerCase();
    if (OMITTED.test(name)) return "";
    if (name === "script") return "<script></script>"; // An empty page with scripts is still a shell.
    const style = getComputedStyle(node);
    inHead = name === "head" ? style.display === "none" : inHead && /^(title|meta|base)$/.test(name);
    if (!inHead && style.display === "none") return hidden(textContent(node));
    const tag = RAW_TEXT.test(name) ? "pre" : NAME.test(name) && (inHead || name !== "title") ? name : "span";
    const kept = [...attributes(node)].filter(({ name }) => NAME.test(name) && !/^(style|class|hidden)$/.test(name));
    const written = kept.map(({ name, value }) => ` ${name}="${escape(value.slice(0, 4096))}"`).join("");
    const named = escape(Element.prototype.getAttribute.call(node, "class") ?? "");
    if (!VOID.test(tag)) {
      const from = style.position === "fixed" ? page : area;
      const inner = /^(html|body)$/.test(tag) ? area : clipped(from, node, style);
      pending.push(`</${tag}>`);
      for (const child of childrenOf(node).reverse()) pending.push([child, inner, inHead]);
    }
    return `<${tag}${written} class="${named} ${inHead ? "" : classOf(style)}">`;
  };

  // A reader would wait for a fade-in, and can open <details>.
  for (const details of document.querySelectorAll("details")) {
    details.removeAttribute("name");
    details.open = true;
  }
  for (const animation of document.getAnimations()) {
    if (animation.effect?.getComputedTiming().endTime < Infinity && animation.playbackRate) animation.finish();
  }
  scrollTo({ left: 0, top: 0, behavior: "instant" });

  const root = document.documentElement;
  const rightToLeft = getComputedStyle(root).direction === "rtl";
  const page = { left: rightToLeft ? -innerWidth : 0, right: 2 * innerWidth, top: 0, bottom: Infinity };
  const pending = [[root, page, false]];
  const pieces = [];
  let size = 0;
  while (pending.length && size < limit) {
    const next = pending.pop();
    pieces.push(typeof next === "string" ? next : write(...next));
    size += pieces.at(-1).length;
  }
  const sheet = [...classes].map(([css, name]) => `.${name}{${css}}`).join("");
  return {
    html: `<!doctype html><style>${sheet}</style>${pieces.join("")}`.slice(0, 2 * limit),
    truncated: pending.length > 0,
    status: performance.getEntriesByType("navigation")[0]?.responseStatus || 200,
  };
}
