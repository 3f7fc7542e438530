const UNKNOWN = "–";

export const formatInteger = (value) => value.toLocaleString("en");
export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Formats `seconds` as H:MM:SS, with `decimalCount` decimals. */
export function formatTime(seconds, decimalCount = 1) {
  if (!Number.isFinite(seconds)) return UNKNOWN;
  const ticksPerSecond = 10 ** decimalCount;
  const ticks = Math.round(seconds * ticksPerSecond);
  const minutes = Math.floor(ticks / (60 * ticksPerSecond));
  const secondsText = (ticks % (60 * ticksPerSecond) / ticksPerSecond).toFixed(decimalCount);
  const paddedSeconds = secondsText.padStart(decimalCount ? decimalCount + 3 : 2, "0");
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${paddedSeconds}`;
}

/** Formats a value of `band` to `digitCount` significant digits. */
export function formatValue(band, value, digitCount = 3) {
  if (!Number.isFinite(value)) return UNKNOWN;
  const scaledValue = band.unit === "%" ? 100 * value : value;
  const rounded = Number(scaledValue.toPrecision(digitCount));
  const isExtreme = Math.abs(rounded) >= 1e6 || (rounded !== 0 && Math.abs(rounded) < 1e-3);
  return `${isExtreme ? rounded.toExponential(0) : rounded}${band.unit}`;
}
