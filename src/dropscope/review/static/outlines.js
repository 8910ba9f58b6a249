/** @file Droplet outlines, as in imaging/outlines.py: rays at equal angles, which start along +x and turn towards +y. */

export const RAY_COUNT = 32;

const ANGLES = Array.from({ length: RAY_COUNT }, (_, index) => (2 * Math.PI * index) / RAY_COUNT);
const COSINES = ANGLES.map(Math.cos);
const SINES = ANGLES.map(Math.sin);

/**
 * @typedef {object} Outline Lengths are in pixels.
 * @property {number} x
 * @property {number} y
 * @property {number} radius Of the circle with the same area.
 * @property {?ArrayLike<number>} rays Absent for a circle.
 */

/**
 * Computes the vertices of an outline that has rays.
 * @param {Outline} outline
 * @param {number} [margin] Added to each ray.
 * @returns {number[][]} Pairs of y and x, which is Leaflet's order.
 */
export function computeVertices({ x, y, rays }, margin = 0) {
  return Array.from(rays, (ray, index) => [y + (ray + margin) * SINES[index], x + (ray + margin) * COSINES[index]]);
}

/**
 * Computes the distance from a droplet's centroid to the farthest point of its outline.
 * @param {Outline} outline
 */
export function computeMaxRadius({ radius, rays }) {
  return rays ? Math.max(...rays) : radius;
}

/**
 * Computes a point's distance from a droplet's centroid, relative to the outline's in the same direction.
 * @param {Outline} outline
 * @param {number} pointX
 * @param {number} pointY
 */
export function computeRelativeDistance({ x, y, radius, rays }, pointX, pointY) {
  const distance = Math.hypot(pointX - x, pointY - y);
  if (!rays) return distance / radius;
  const turns = Math.atan2(pointY - y, pointX - x) / (2 * Math.PI) + 1;
  return distance / rays[Math.round(turns * RAY_COUNT) % RAY_COUNT];
}
