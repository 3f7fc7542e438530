import { choices, onChoicesChange } from "./choices.js";
import { drawFrame, isSourceOnly } from "./composition.js";
import { bindDrag, clamp, observeCanvasSize } from "./dom.js";
import { releaseFrame } from "./frame-message.js";

const MAX_ZOOM = 16;

/**
 * The picture, with its zoom, pan and split. It dispatches "frame" when the frame changes, and "draw" after each
 * drawing.
 */
export class ImageView extends EventTarget {
  frame = null; // A result of `decodeFrame`.
  zoom = 1;
  center = [0.5, 0.5]; // The normalized image coordinates at the center of the canvas.
  splitFraction = null; // The divider's position across the canvas, or null without a divider.
  showSource = false;
  snapshotPainters = []; // Each is called as (context, rect) after a snapshot of the view is drawn.
  #pointers = new Map(); // The offset of each pressed pointer from the center of the canvas, by pointer ID.

  /** `annotations` is an element that is kept on the image. */
  constructor(canvas, divider, annotations) {
    super();
    Object.assign(this, { canvas, divider, annotations, context: canvas.getContext("2d", { alpha: false }) });
    observeCanvasSize(canvas, () => this.draw());
    onChoicesChange(() => this.draw());
    canvas.parentElement.addEventListener("wheel", (event) => {
      if (event.target !== canvas && !annotations.contains(event.target)) return;
      event.preventDefault();
      this.zoomBy(Math.exp(-clamp(event.deltaY, -120, 120) / 400), this.#getOffset(event));
    }, { passive: false });
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, this.#getOffset(event));
    };
    canvas.onpointermove = (event) => this.#movePointer(event);
    canvas.onpointerup = (event) => this.#pointers.delete(event.pointerId);
    canvas.onpointercancel = canvas.onpointerup;
    bindDrag(divider, (event) => this.setSplit(0.5 + this.#getOffset(event)[0] / canvas.clientWidth));
  }

  /** Takes ownership of `frame` and draws it. Null clears the canvas. */
  setFrame(frame) {
    releaseFrame(this.frame);
    this.frame = frame;
    this.draw();
    this.dispatchEvent(new Event("frame"));
    if (!frame) return;
    const detail = { index: frame.index, seconds: frame.seconds };
    requestAnimationFrame(() => {
      if (this.frame === frame) dispatchEvent(new CustomEvent(frame.processed ? "painted" : "sourcepainted", { detail }));
    });
  }

  setSplit(fraction) {
    this.splitFraction = fraction === null ? null : clamp(fraction, 0, 1);
    this.divider.style.left = `${100 * this.splitFraction}%`;
    this.divider.ariaValueNow = Math.round(100 * this.splitFraction);
    this.draw();
  }

  /** Zooms about `anchor`, an offset in CSS pixels from the center of the canvas, and then pans by `offsets`. */
  zoomBy(factor, anchor = [0, 0], offsets = [0, 0]) {
    const previousZoom = this.zoom;
    this.zoom = clamp(previousZoom * factor, 1, MAX_ZOOM);
    this.panBy(anchor.map((offset, axis) => offset * (1 - this.zoom / previousZoom) + offsets[axis]));
  }

  /** Moves the image by `offsets`, which is [x, y] in CSS pixels. */
  panBy(offsets) {
    if (this.frame) {
      const imageSize = this.#getScaledSize();
      this.center = this.center.map((coordinate, axis) => coordinate - offsets[axis] * devicePixelRatio / imageSize[axis]);
    }
    this.draw();
  }

  /** Returns the rectangle of the entire zoomed image in CSS pixels, relative to the canvas. */
  getImageRect() {
    const entries = Object.entries(this.getViewState().rect);
    return Object.fromEntries(entries.map(([name, length]) => [name, length / devicePixelRatio]));
  }

  /** Returns the `viewState` that `drawFrame` takes. */
  getViewState() {
    const [width, height] = this.frame ? this.#getScaledSize() : [0, 0];
    const x = this.canvas.width / 2 - this.center[0] * width;
    const y = this.canvas.height / 2 - this.center[1] * height;
    return { rect: { x, y, width, height }, splitFraction: this.splitFraction, showSource: this.showSource };
  }

  draw() {
    const { canvas, frame } = this;
    if (frame && canvas.width && canvas.height) {
      const imageSize = this.#getScaledSize();
      this.center = [canvas.width, canvas.height].map((length, axis) => {
        const margin = Math.min(0.5, length / imageSize[axis] / 2);
        return clamp(this.center[axis], margin, 1 - margin);
      });
      drawFrame(this.context, frame, choices, this.getViewState());
    } else {
      this.context.clearRect(0, 0, canvas.width, canvas.height);
    }
    // Without a processed half, the divider's labels would be wrong.
    this.divider.hidden = this.splitFraction === null || !frame || isSourceOnly(frame, this);
    const { x, y, width, height } = this.getImageRect();
    Object.assign(this.annotations.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
    this.dispatchEvent(new Event("draw"));
  }

  /** Returns [width, height] of the entire zoomed image, in canvas pixels. */
  #getScaledSize() {
    const width = this.frame.source.width * this.frame.aspect;
    const height = this.frame.source.height;
    const scale = this.zoom * Math.min(this.canvas.width / width, this.canvas.height / height);
    return [width * scale, height * scale];
  }

  #getOffset({ clientX, clientY }) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    return [clientX - left - width / 2, clientY - top - height / 2];
  }

  /** One pointer pans. With two, the image follows their midpoint and their distance. */
  #movePointer(event) {
    const previous = this.#pointers.get(event.pointerId);
    if (!previous) return;
    const current = this.#getOffset(event);
    const other = [...this.#pointers.values()].find((offset) => offset !== previous);
    const movement = current.map((offset, axis) => offset - previous[axis]);
    this.#pointers.set(event.pointerId, current);
    if (!other) {
      this.panBy(movement);
      return;
    }
    const getDistance = ([x, y]) => Math.max(1, Math.hypot(x - other[0], y - other[1]));
    const midpoint = previous.map((offset, axis) => (offset + other[axis]) / 2);
    this.zoomBy(getDistance(current) / getDistance(previous), midpoint, movement.map((length) => length / 2));
  }
}
