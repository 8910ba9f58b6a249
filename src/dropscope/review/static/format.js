/** @file Formatting of numbers, lengths and times. */

import { getColumn, run } from "./state.js";

const MIN_DURATION_FOR_MINUTES_S = 300;

export const LENGTH_UNIT = run.movie.pixel_size_um ? "µm" : "px";
export const LENGTH_PER_PIXEL = run.movie.pixel_size_um ?? 1;

/**
 * Formats a number, with three significant digits or as a whole number.
 * @param {number} value
 */
export function formatNumber(value) {
  return value.toLocaleString("en", { maximumSignificantDigits: Math.max(3, Math.abs(value).toFixed().length) });
}

/**
 * Formats a probability as a percentage that is never rounded to 0% or 100%.
 * @param {?number} probability
 */
export function formatPercent(probability) {
  if (probability === null) return "–";
  if (probability > 0.999) return ">99.9%";
  if (probability < 0.001) return "<0.1%";
  const decimals = probability > 0.1 && probability < 0.89 ? 0 : 1;
  return `${Number((100 * probability).toFixed(decimals))}%`;
}

/**
 * Formats a measurement, as its category's name if it has categories.
 * @param {?number} value
 * @param {string} column
 */
export function formatValue(value, column) {
  if (value === null) return "–";
  return getColumn(column)?.categories?.[value] ?? formatNumber(value);
}

/**
 * Formats a column's label with its unit.
 * @param {string} name
 */
export function formatColumnTitle(name) {
  const { label, unit, is_per_track: isPerTrack } = getColumn(name) ?? { label: name };
  return `${label}${unit ? ` (${unit})` : ""}${isPerTrack ? ", track" : ""}`;
}

/**
 * Rounds a number to the digits that a field shows.
 * @param {number} value
 */
export function roundForDisplay(value) {
  return Math.abs(value) < 1e4 ? Number(value.toPrecision(4)) : Math.round(value);
}

/**
 * Gets the time axis of a position. Without timestamps, its coordinates are frame indices.
 * @param {number} position
 * @returns {{title: string, unit: ?string, getTime: (frame: number) => number}}
 */
export function getTimeAxis(position) {
  const { frames, times_s: times } = run.positions[position];
  if (times.includes(null)) return { title: "Frame", unit: null, getTime: (frame) => frame };
  const [unit, unitS] = times.at(-1) < MIN_DURATION_FOR_MINUTES_S ? ["s", 1] : ["min", 60];
  return { title: `Time (${unit})`, unit, getTime: (frame) => times[frames.indexOf(frame)] / unitS };
}
