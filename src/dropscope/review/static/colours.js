/** @file Colour scales that are distinguishable with colour vision deficiency. */

import { formatNumber, formatValue } from "./format.js";

/**
 * @typedef {object} ColourScale
 * @property {string[]} colours
 * @property {(value: number) => number} getIndex Maps a value to an index of `colours`.
 * @property {string[]} labels Legend text of each colour in use.
 */

const CATEGORICAL_COLOURS = ["#56B4E9", "#E69F00", "#009E73", "#CC79A7", "#F0E442", "#0072B2", "#D55E00"];
// Blue to yellow, with increasing lightness. It avoids dark colours, since outlines are drawn on dark rims.
const SEQUENTIAL_COLOURS = ["#3d55d8", "#2c7cec", "#14a0dc", "#1cbab4", "#62c878", "#b4cc40", "#f2d22c", "#fff63a"];
const PROBABILITY_BIN_LOWER_EDGES = [-Infinity, 0.5, 0.9, 0.99];

/** @type {ColourScale} */
export const PROBABILITY_SCALE = {
  colours: ["#F2570A", "#FFD21F", "#8ADCFF", "#1E8FE8"],
  getIndex: (probability) => PROBABILITY_BIN_LOWER_EDGES.findLastIndex((edge) => probability >= edge),
  labels: ["<50%", "50–90", "90–99", "≥99%"],
};

/**
 * Creates a categorical or a sequential scale.
 * @param {{values?: number[], range?: [number, number]}} domain As the server computes it.
 * @param {string} column
 * @returns {ColourScale}
 */
export function createColourScale({ values, range }, column) {
  if (values) {
    return {
      colours: values.map((_, index) => CATEGORICAL_COLOURS[index % CATEGORICAL_COLOURS.length]),
      getIndex: (value) => values.indexOf(value),
      labels: values.map((value) => formatValue(value, column)),
    };
  }
  const [low, high] = range;
  const maxIndex = SEQUENTIAL_COLOURS.length - 1;
  return {
    colours: SEQUENTIAL_COLOURS,
    getIndex: (value) => Math.max(0, Math.min(maxIndex, Math.round((maxIndex * (value - low)) / (high - low || 1)))),
    labels: [formatNumber(low), ...Array(maxIndex - 1).fill(""), formatNumber(high)],
  };
}
