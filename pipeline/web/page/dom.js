const OBJECT_URL_LIFETIME_MS = 60_000;

export const $ = (id) => document.getElementById(id);
export const clamp = (value, min, max) => Math.min(max, Math.max(min, value));

/** Sets an element's text. An unchanged text is not assigned, so screen readers do not repeat it. */
export function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Replaces the children of `parent` with an element for each of `items`, unless they are the last ones. */
export function renderList(parent, items, createItemElement) {
  const key = JSON.stringify(items);
  if (parent.renderedKey === key) return;
  parent.renderedKey = key;
  parent.replaceChildren(...items.map(createItemElement));
}

export function loadStylesheet(url) {
  return new Promise((resolve, reject) => {
    document.head.append(createElement("link", { rel: "stylesheet", href: url, onload: resolve, onerror: reject }));
  });
}

/** Resolves to a `DocumentFragment` of one of the page's own HTML files. */
export async function loadMarkup(url) {
  const response = await fetch(url);
  return createElement("template", { innerHTML: await response.text() }).content;
}

export function saveBlob(blob, fileName) {
  const link = createElement("a", { download: fileName, href: URL.createObjectURL(blob) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), OBJECT_URL_LIFETIME_MS);
}

/** Keeps the resolution of `canvas` equal to its size in device pixels. A resize clears it. */
export function observeCanvasSize(canvas, onResize) {
  new ResizeObserver(() => {
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    onResize();
  }).observe(canvas);
}

export function bindDrag(element, onMove) {
  element.onpointerdown = (event) => element.setPointerCapture(event.pointerId);
  element.onpointermove = (event) => element.hasPointerCapture(event.pointerId) && onMove(event);
}
