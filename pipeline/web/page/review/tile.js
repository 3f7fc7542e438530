import { createElement } from "../dom.js";

/** Resolves to an `ImageBitmap` of `blob`, or to null if that is empty. */
export const decodeThumbnail = async (blob) => blob.size ? createImageBitmap(blob) : null;

/** A button that shows one source frame, with a caption. */
export class Tile {
  index = null;
  isLoaded = false;
  canvas = createElement("canvas");
  caption = createElement("span");
  element = createElement("button", { className: "tile" }, this.canvas, this.caption);

  constructor(onClick) {
    this.element.onclick = () => onClick(this.index);
    this.canvas.hidden = true;
  }

  /** Assigns a frame, and hides any other frame's image. */
  setFrame(index, captionText = String(index)) {
    if (index !== this.index) {
      this.index = index;
      this.isLoaded = false;
      this.canvas.hidden = true;
      this.element.classList.remove("damaged");
      this.element.dataset.index = index;
      this.element.ariaLabel = `Frame ${index}`;
    }
    this.caption.textContent = captionText;
  }

  /** Takes ownership of `bitmap`, which is null for a damaged frame. */
  setImage(bitmap) {
    this.isLoaded = true;
    this.element.classList.toggle("damaged", !bitmap);
    this.canvas.hidden = !bitmap;
    if (!bitmap) return;
    this.canvas.width = bitmap.width;
    this.canvas.height = bitmap.height;
    this.canvas.getContext("bitmaprenderer").transferFromImageBitmap(bitmap);
  }

  /** Shows `blob`, unless the tile has been given another frame than `index` by then. */
  async loadImage(index, blob) {
    const bitmap = await decodeThumbnail(blob);
    if (this.index === index) this.setImage(bitmap);
    else bitmap?.close();
  }

  setBookmarked(isBookmarked) {
    this.element.classList.toggle("bookmarked", isBookmarked);
  }
}
