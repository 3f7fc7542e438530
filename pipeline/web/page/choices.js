// This page's choices. They are sent with its requests, and the server stores none of them.
import { getSession, onConnectionChange } from "./connection.js";

/** The choices that change pixels, and so need another view from the server. */
const PICTURE_CHOICES = ["enhance", "nbi", "shadow_lift", "sharpen"];

/** The fields of `ViewChoices`. It is empty until the first connection. */
export const choices = {};
const listeners = [];

export const getChoicesQuery = (values = choices) => new URLSearchParams(values).toString();

/** Returns whether `frame` has a processed picture for the current choices. */
export const matchesChoices = (frame) => PICTURE_CHOICES.every((name) => frame.picture?.[name] === choices[name]);

export function onChoicesChange(listener) {
  listeners.push(listener);
}

export function updateChoices(changes) {
  if (Object.entries(changes).every(([name, value]) => choices[name] === value)) return;
  Object.assign(choices, changes);
  for (const listener of listeners) listener(choices);
}

onConnectionChange((state) => {
  if (state !== "connected" || "alpha" in choices) return;
  const initialChoices = getSession().choices;
  // On a page, the label style is the same as a hidden mask.
  const isLabelOnly = initialChoices.overlay_style === "label";
  updateChoices({ ...initialChoices, ...isLabelOnly && { overlay: false, overlay_style: "outline" } });
});
