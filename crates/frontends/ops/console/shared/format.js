// Numbers as people read them.

const SIGNIFICANT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const TIME = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

/** @param {number} value */
export const amount = (value) => (value < 1 ? `${Number(value.toFixed(2))}` : COMPACT.format(value));

/** @param {number} seconds */
export function duration(seconds) {
  const [scale, unit] = seconds >= 0.9995 ? [1, "s"] : seconds >= 0.0009995 ? [1e3, "ms"] : [1e6, "µs"];
  return `${SIGNIFICANT.format(seconds * scale)} ${unit}`;
}

/** @param {number} time As from `Date.now`. */
export const timeOfDay = (time) => TIME.format(time);

/** @param {number} bytes */
export function size(bytes) {
  const [scale, unit] = bytes >= 1e6 ? [1e6, "MB"] : bytes >= 1e3 ? [1e3, "kB"] : [1, "B"];
  return `${SIGNIFICANT.format(bytes / scale)} ${unit}`;
}

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number[]} shape */
export const spelled = (shape) => `[${shape.join(", ")}]`;

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {number[]} values */
export const product = (values) => values.reduce((total, value) => total * value, 1);
