/** @file The axes of the gating plot, and the conversion between a gate's shapes and the plot's coordinates. */

import { escapeLabel } from "../shared/charts.js";
import { formatColumnTitle, formatNumber, roundForDisplay } from "./format.js";
import { computeExtent, simplifyOutline, subdivideEdges } from "./geometry.js";
import { getColumn } from "./state.js";

const RANGE_PADDING = 0.04;
/** Points of one category are spread over this width, in a slot of width 1. */
const JITTER_WIDTH = 0.6;
/** Multiples of these irrational numbers are evenly spread modulo 1, and independent between the axes. */
const JITTER_STEPS = [0.7548776662, 0.569840291];
const POINTS_PER_EDGE = 12;
const SHAPE_STYLE = { line: { color: "#1c2733", width: 1.5 }, fillcolor: "rgba(0, 114, 178, 0.08)" };

/** One axis. Its coordinates are values, their logarithms, or indices of categories. */
export class Axis {
  /**
   * @param {string} column
   * @param {Array<?number>} values
   * @param {boolean} isLogarithmic Ignored for categories.
   * @param {number} index 0 for x and 1 for y.
   */
  constructor(column, values, isLogarithmic, index) {
    this.column = column;
    this.categories = getColumn(column).categories;
    this.isLogarithmic = isLogarithmic && !this.categories;
    this.values = Float64Array.from(values, (value) => value ?? Number.NaN);
    this.coordinates = this.values.map((value, row) => {
      const jitter = this.categories ? JITTER_WIDTH * (((row * JITTER_STEPS[index]) % 1) - 0.5) : 0;
      return this.toCoordinate(value) + jitter;
    });
    const finiteRows = [...values.keys()].filter((row) => Number.isFinite(this.coordinates[row]));
    const { min, span } = finiteRows.length ? computeExtent(this.coordinates, finiteRows) : { min: 0, span: 1 };
    const padding = RANGE_PADDING * span;
    this.range = this.categories ? [-0.5, this.categories.length - 0.5] : [min - padding, min + span + padding];
  }

  toCoordinate(value) {
    return this.isLogarithmic ? Math.log10(Math.max(value, 0)) : value;
  }

  toValue(coordinate) {
    return roundForDisplay(this.isLogarithmic ? 10 ** coordinate : coordinate);
  }

  /** Limits a coordinate to just beyond the visible range. */
  clamp(coordinate) {
    const [low, high] = this.range;
    return Math.max(2 * low - high, Math.min(2 * high - low, coordinate));
  }

  /** Builds the plotly.js layout. */
  buildLayout() {
    const title = { text: escapeLabel(formatColumnTitle(this.column)) };
    const layout = { title, range: this.range, type: "linear", fixedrange: false };
    if (this.categories) {
      return { ...layout, tickvals: [...this.categories.keys()], ticktext: this.categories.map(escapeLabel) };
    }
    if (!this.isLogarithmic) return layout;
    const [low, high] = this.range;
    const mantissas = high - low > 3 ? [1] : high - low > 1 ? [1, 2, 5] : [1, 1.2, 1.5, 2, 3, 4, 5, 7];
    const exponents = Array.from({ length: Math.ceil(high - low) + 2 }, (_, index) => Math.floor(low) + index);
    const ticks = exponents.flatMap((exponent) => mantissas.map((mantissa) => mantissa * 10 ** exponent));
    return { ...layout, tickvals: ticks.map(Math.log10), ticktext: ticks.map(formatNumber) };
  }

  /** Converts a dragged interval to limits. An end at the edge of the plot is open, so that it suits other runs. */
  createLimits(interval) {
    const [low, high] = interval.toSorted((a, b) => a - b);
    if (this.categories) {
      const overlaps = (_, index) => index + JITTER_WIDTH / 2 >= low && index - JITTER_WIDTH / 2 <= high;
      return { categories: this.categories.filter(overlaps) };
    }
    const tolerance = (RANGE_PADDING / 4) * (this.range[1] - this.range[0]);
    return {
      min: low <= this.range[0] + tolerance ? null : this.toValue(low),
      max: high >= this.range[1] - tolerance ? null : this.toValue(high),
    };
  }

  /** Lists the intervals of coordinates that limits accept. */
  listIntervals({ min, max, categories }) {
    if (categories) {
      const indices = categories.map((name) => this.categories.indexOf(name)).filter((index) => index >= 0);
      return indices.map((index) => [index - 0.45, index + 0.45]);
    }
    return [[min ?? -Infinity, max ?? Infinity].map((value) => this.clamp(this.toCoordinate(value)))];
  }
}

/**
 * Converts a selection of plotly.js to a shape of a gate.
 * @param {{lassoPoints?: object, range?: object}} selection
 * @param {Axis[]} axes
 * @returns {?object} Null if the selection encloses nothing.
 */
export function createShape({ lassoPoints, range }, [x, y]) {
  if (!lassoPoints) return { x: x.createLimits(range.x), y: y ? y.createLimits(range.y) : {} };
  const vertices = simplifyOutline(lassoPoints).map((point) => [x.toValue(point[0]), y.toValue(point[1])]);
  return vertices.length < 3 ? null : { vertices, log: [x.isLogarithmic, y.isLogarithmic] };
}

/**
 * Converts a shape of a gate to shapes of plotly.js.
 * @param {object} shape
 * @param {Axis[]} axes
 */
export function buildOutlines(shape, axes) {
  if (shape.vertices) {
    const toShapeScale = (value, axis) => (shape.log[axis] ? Math.log10(value) : value);
    const toPlot = (value, axis) => axes[axis].clamp(axes[axis].toCoordinate(shape.log[axis] ? 10 ** value : value));
    const vertices = shape.vertices.map((vertex) => vertex.map(toShapeScale));
    const points = subdivideEdges(vertices, POINTS_PER_EDGE).map((point) => point.map(toPlot));
    return [{ ...SHAPE_STYLE, type: "path", path: `M${points.join("L")}Z` }];
  }
  const [x, y] = axes;
  return x.listIntervals(shape.x).flatMap(([x0, x1]) => {
    const rectangle = { ...SHAPE_STYLE, type: "rect", x0, x1 };
    if (!y) return [{ ...rectangle, yref: "paper", y0: 0, y1: 1 }];
    return y.listIntervals(shape.y).map(([y0, y1]) => ({ ...rectangle, y0, y1 }));
  });
}
