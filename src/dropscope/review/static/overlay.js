/**
 * @file The canvas overlay with every droplet's outline and trail.
 *
 * During a pan or zoom Leaflet transforms the canvas with the image. It is redrawn only when the movement ends.
 */

import { buildQuery, fetchFrame, fetchJson, fetchOutlines } from "./api.js";
import { createColourScale, PROBABILITY_SCALE } from "./colours.js";
import { createElement, getElement } from "./dom.js";
import { map } from "./map.js";
import { computeMaxRadius, computeRelativeDistance, computeVertices } from "./outlines.js";
import { createRefresher, state, subscribe } from "./state.js";

const MISSING_VALUE_COLOUR = "#c9d1da";
/** Droplets with a smaller radius on screen are drawn as squares, which is faster. */
const MIN_CIRCLE_RADIUS_PX = 5;
const MAX_LINE_WIDTH_PX = 2.5;
const MAX_PIXEL_RATIO = 2;
/** The canvas extends beyond the viewport by this fraction on each side. */
const VIEWPORT_PADDING = 0.15;
const HIT_DISTANCE_RADII = 1.1;

const canvas = createElement("canvas", {});
const canvasLayer = L.svgOverlay(canvas, map.getBounds()).addTo(map);
/** The current frame's droplets, as parallel arrays. */
let droplets = null;

/**
 * Finds the droplet under a point of the current frame.
 * @param {{lat: number, lng: number}} point Map coordinates: lat is y and lng is x.
 * @returns {?number} Its ID.
 */
export function findDropletAt({ lat, lng }) {
  if (droplets?.frame !== state.frame || droplets.position !== state.position) return null;
  const { ids } = droplets;
  const computeDistance = (index) => computeRelativeDistance(getOutline(index), lng, lat);
  const hits = [...ids.keys()].filter((index) => computeDistance(index) <= HIT_DISTANCE_RADII);
  hits.sort((a, b) => computeDistance(a) - computeDistance(b));
  return hits.length ? ids[hits[0]] : null;
}

function getOutline(index) {
  return { x: droplets.x[index], y: droplets.y[index], radius: droplets.radius[index], rays: droplets.rays[index] };
}

async function loadColourScale(column) {
  if (column === "link_probability") return PROBABILITY_SCALE;
  return createColourScale(await fetchJson(`colour-domain?${buildQuery({ column })}`), column);
}

async function loadGatedTracks(gate) {
  return gate === null ? null : new Set(await fetchJson(`gate-members?${buildQuery({ gate })}`));
}

async function loadDroplets() {
  const { frame, position, colourColumn, trailLength, gateName } = state;
  const [[ids, tracks, x, y, radius, values, ...trailVectors], raysById, scale, gatedTracks] = await Promise.all([
    fetchFrame(frame, position, ["x", "y", "radius", colourColumn], trailLength),
    fetchOutlines(frame, position),
    loadColourScale(colourColumn),
    loadGatedTracks(gateName),
  ]);
  const trail = Array.from({ length: trailLength }, (_, step) => ({
    x: trailVectors[2 * step],
    y: trailVectors[2 * step + 1],
  }));
  const rays = Array.from(ids, (id) => raysById.get(id));
  const maxRadius = radius.map((value, index) => computeMaxRadius({ radius: value, rays: rays[index] }));
  return { position, frame, ids, tracks, x, y, radius, rays, maxRadius, values, trail, scale, gatedTracks };
}

function renderDroplets(loadedDroplets) {
  droplets = loadedDroplets;
  const { labels, colours } = droplets.scale;
  const swatches = labels.map((label, index) => createElement("span", { style: `--swatch: ${colours[index]}` }, label));
  getElement("legend").replaceChildren(...swatches);
  canvas.dataset.frame = droplets.frame;
  redrawCanvas();
}

function redrawCanvas() {
  if (!droplets) return;
  const bounds = map.getBounds().pad(VIEWPORT_PADDING);
  const magnification = 2 ** map.getZoom();
  const canvasScale = magnification * Math.min(devicePixelRatio, MAX_PIXEL_RATIO);
  canvas.width = (bounds.getEast() - bounds.getWest()) * canvasScale;
  canvas.height = (bounds.getNorth() - bounds.getSouth()) * canvasScale;
  canvasLayer.setBounds(bounds);
  const context = canvas.getContext("2d");
  context.scale(canvasScale, canvasScale);
  context.translate(-bounds.getWest(), -bounds.getSouth());
  for (const [colour, indices] of groupVisibleDroplets(bounds)) {
    context.fillStyle = colour;
    context.strokeStyle = colour;
    for (const index of indices) drawDroplet(context, index, magnification);
  }
}

/** Groups the droplets within `bounds` and the gate by colour. The smallest group is last, so it is drawn on top. */
function groupVisibleDroplets(bounds) {
  const { tracks, x, y, maxRadius, values, scale, gatedTracks } = droplets;
  const { lng: left, lat: top } = bounds.getSouthWest();
  const { lng: right, lat: bottom } = bounds.getNorthEast();
  const groups = new Map([MISSING_VALUE_COLOUR, ...scale.colours].map((colour) => [colour, []]));
  for (let index = 0; index < x.length; index++) {
    if (x[index] + maxRadius[index] < left || x[index] - maxRadius[index] > right) continue;
    if (y[index] + maxRadius[index] < top || y[index] - maxRadius[index] > bottom) continue;
    if (gatedTracks && !gatedTracks.has(tracks[index])) continue;
    const colour = Number.isFinite(values[index]) ? scale.colours[scale.getIndex(values[index])] : null;
    groups.get(colour ?? MISSING_VALUE_COLOUR).push(index);
  }
  return [...groups].sort(([, a], [, b]) => b.length - a.length);
}

/** Draws each droplet as its own path, because a canvas rasterizes many small paths faster than one large path. */
function drawDroplet(context, index, magnification) {
  const x = droplets.x[index];
  const y = droplets.y[index];
  const radius = droplets.radius[index];
  const screenRadius = radius * magnification;
  const isSmall = screenRadius < MIN_CIRCLE_RADIUS_PX;
  context.lineWidth = (isSmall ? 1 : Math.min(MAX_LINE_WIDTH_PX, screenRadius / 8)) / magnification;
  if (state.showCircles && isSmall) {
    const side = 1.2 * radius;
    context.fillRect(x - side / 2, y - side / 2, side, side);
  } else if (state.showCircles) {
    context.beginPath();
    if (droplets.rays[index]) {
      for (const [vertexY, vertexX] of computeVertices(getOutline(index))) context.lineTo(vertexX, vertexY);
      context.closePath();
    } else {
      context.arc(x, y, radius, 0, 2 * Math.PI);
    }
    context.stroke();
  }

  const { trail } = droplets;
  if (trail.length === 0 || Number.isNaN(trail[0].x[index])) return;
  context.lineWidth *= 0.6;
  context.beginPath();
  context.moveTo(x, y);
  for (const step of trail) context.lineTo(step.x[index], step.y[index]); // lineTo ignores NaN.
  context.stroke();
}

map.on("moveend resize", redrawCanvas);
subscribe(["showCircles"], redrawCanvas);
subscribe(
  ["position", "frame", "colourColumn", "trailLength", "version", "gates", "gateName"],
  createRefresher(loadDroplets, renderDroplets),
);
