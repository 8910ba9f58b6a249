/** @file Geometry for gating. Coordinates are on the plot's scale, after any logarithm. */

const GRID_SIZE = 90;
/** As a fraction of the outline's width and height. */
const SIMPLIFICATION_TOLERANCE = 0.015;

/**
 * Computes the range of some values.
 * @param {ArrayLike<number>} values
 * @param {Iterable<number>} indices The values to include.
 */
export function computeExtent(values, indices) {
  let min = Infinity;
  let max = -Infinity;
  for (const index of indices) {
    min = Math.min(min, values[index]);
    max = Math.max(max, values[index]);
  }
  return { min, span: max - min || 1 };
}

/**
 * Decimates a scatter plot to one point per occupied grid cell, which bounds its rendering time.
 * @param {Float64Array} x
 * @param {Float64Array} y
 * @param {number[]} indices The points to include.
 * @returns {Array<{index: number, count: number}>} Each cell's first point and point count, by ascending count.
 */
export function decimatePoints(x, y, indices) {
  const xExtent = computeExtent(x, indices);
  const yExtent = computeExtent(y, indices);
  const cells = new Map();
  for (const index of indices) {
    const column = Math.round((GRID_SIZE * (x[index] - xExtent.min)) / xExtent.span);
    const row = Math.round((GRID_SIZE * (y[index] - yExtent.min)) / yExtent.span);
    const key = column * (GRID_SIZE + 1) + row;
    if (!cells.has(key)) cells.set(key, { index, count: 0 });
    cells.get(key).count++;
  }
  return [...cells.values()].sort((a, b) => a.count - b.count);
}

/**
 * Subdivides a polygon's edges, so that they keep their course when drawn on another scale.
 * @param {number[][]} vertices
 * @param {number} stepCount Points per edge.
 */
export function subdivideEdges(vertices, stepCount) {
  return vertices.flatMap((start, index) => {
    const end = vertices[(index + 1) % vertices.length];
    return Array.from({ length: stepCount }, (_, step) => {
      return start.map((value, axis) => value + ((end[axis] - value) * step) / stepCount);
    });
  });
}

/**
 * Reduces a freehand outline to a few vertices, which can be read and typed.
 * @param {{x: number[], y: number[]}} outline
 * @returns {number[][]} Vertices [x, y].
 */
export function simplifyOutline({ x, y }) {
  const [xExtent, yExtent] = [x, y].map((values) => computeExtent(values, values.keys()));
  const points = x.map((_, index) => ({ x: x[index] / xExtent.span, y: y[index] / yExtent.span, index }));
  return L.LineUtil.simplify(points, SIMPLIFICATION_TOLERANCE).map(({ index }) => [x[index], y[index]]);
}
