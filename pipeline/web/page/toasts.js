import { $, createElement } from "./dom.js";

const TOAST_DURATION_MS = 4000;
const ERROR_DURATION_MS = 8000;
const MAX_TOASTS = 3;

export const showToast = (text) => addToast(text, "toast", TOAST_DURATION_MS);
export const showError = (text) => addToast(text, "toast error", ERROR_DURATION_MS);

function addToast(text, className, durationMs) {
  const toasts = $("toasts");
  [...toasts.children].find((toast) => toast.textContent === text)?.remove();
  if (toasts.children.length === MAX_TOASTS) toasts.firstElementChild.remove();
  const toast = createElement("p", { className }, text);
  toasts.append(toast);
  setTimeout(() => toast.remove(), durationMs);
}
