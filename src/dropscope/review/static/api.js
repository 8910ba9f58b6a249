/** @file The HTTP client. URLs are relative, so they inherit the access token in the page's path. */

import { RAY_COUNT } from "./outlines.js";

/**
 * @typedef {object} Layer Display settings of one channel.
 * @property {number} channel
 * @property {number} low Intensity that maps to black.
 * @property {number} high Intensity that maps to `tint`.
 * @property {string} tint Hexadecimal RGB, without "#".
 * @property {boolean} visible
 */

/**
 * @typedef {object} Detection One droplet in one frame. Lengths are in pixels.
 * @property {number} id Constant while the server runs.
 * @property {number} position
 * @property {number} frame
 * @property {number} track
 * @property {number} x
 * @property {number} y
 * @property {number} radius
 * @property {?number[]} rays Null for a circle. See outlines.js.
 * @property {?number} cells
 * @property {boolean} cells_corrected
 * @property {?number} link_probability Probability of its accepted incoming link.
 * @property {?("true" | "unsure" | "false")} verdict The user's verdict on that link.
 */

/**
 * A candidate predecessor. Its `probability` and `verdict` refer to the link from it to the selected droplet.
 * @typedef {Detection & {
 *   backward_track: Detection[], probability: ?number, is_accepted: boolean, other_successor_id: ?number
 * }} Candidate
 */

/**
 * The selected droplet. `whole_track` has every droplet of its accepted track, with only id, frame and its Outline.
 * @typedef {Detection & {
 *   is_cut: boolean, flags: string[],
 *   forward_track: Detection[], whole_track: Detection[], candidates: Candidate[]
 * }} Droplet
 */

/**
 * @typedef {object} Column A measurement. The values of a categorical one are indices into `categories`.
 * @property {string} name
 * @property {string} label
 * @property {string} unit
 * @property {string} description
 * @property {string} group
 * @property {boolean} is_per_track
 * @property {?string[]} categories
 */

/** @typedef {object} Gate As `Gate` in droplets/gates/rules.py. */

/** @typedef {object} Status As `SessionStatus` in review/session.py. */

/** A rejected request or an unreachable server. The message is for the user. */
export class ApiError extends Error {}

const STOPPED_MESSAGE = "dropscope has stopped, so that was not done. Start 'dropscope view' again.";

async function sendRequest(url, body) {
  const options = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(url, options).catch(() => {
    throw new ApiError(STOPPED_MESSAGE);
  });
  if (response.ok) return response;
  const isForUser = response.headers.get("Content-Type")?.startsWith("text/plain");
  throw new ApiError(isForUser ? await response.text() : `dropscope could not do that (HTTP ${response.status}).`);
}

/**
 * Sends a request and parses the JSON response.
 * @param {string} url
 * @param {object} [body] If given, the request is a POST with this JSON body.
 */
export async function fetchJson(url, body) {
  return (await sendRequest(url, body)).json();
}

/**
 * Builds a query string. An array repeats its key, and null omits it.
 * @param {Record<string, unknown>} parameters
 * @returns {URLSearchParams}
 */
export function buildQuery(parameters) {
  const pairs = Object.entries(parameters).flatMap(([key, value]) => [value ?? []].flat().map((item) => [key, item]));
  return new URLSearchParams(pairs);
}

/**
 * Fetches the droplets of one frame.
 * @param {number} frame
 * @param {number} position
 * @param {string[]} columns
 * @param {number} [trailLength] Number of earlier track points.
 * @returns {Promise<Float64Array[]>} IDs, tracks, each of `columns`, then x and y of each earlier point.
 */
export async function fetchFrame(frame, position, columns, trailLength = 0) {
  const query = buildQuery({ column: columns, trail_length: trailLength });
  const response = await sendRequest(`frame/${position}/${frame}?${query}`);
  const matrix = new Float64Array(await response.arrayBuffer());
  const vectorCount = 2 + columns.length + 2 * trailLength;
  const rowCount = matrix.length / vectorCount;
  return Array.from({ length: vectorCount }, (_, index) => matrix.subarray(index * rowCount, (index + 1) * rowCount));
}

/**
 * Fetches the outlines of one frame's droplets, except its circles.
 * @param {number} frame
 * @param {number} position
 * @returns {Promise<Map<number, Float64Array>>} The rays by droplet ID.
 */
export async function fetchOutlines(frame, position) {
  const matrix = new Float64Array(await (await sendRequest(`outlines/${position}/${frame}`)).arrayBuffer());
  const raysById = new Map();
  for (let start = 0; start < matrix.length; start += 1 + RAY_COUNT) {
    raysById.set(matrix[start], matrix.subarray(start + 1, start + 1 + RAY_COUNT));
  }
  return raysById;
}

/**
 * Builds the query string of an image request.
 * @param {Layer[]} layers
 */
export function buildLayerQuery(layers) {
  const tuples = layers.map(({ channel, low, high, tint }) => [channel, low, high, tint]);
  return buildQuery({ layers: JSON.stringify(tuples) });
}

/**
 * Builds the URL of a droplet's thumbnail.
 * @param {number} id
 * @param {Layer[]} layers
 */
export function buildThumbnailUrl(id, layers) {
  return `thumbnail/${id}?${buildLayerQuery(layers)}`;
}

/**
 * Saves a response as a file.
 * @param {string} url
 * @param {string} fileName
 * @param {object} [body] If given, the request is a POST with this JSON body.
 */
export async function downloadFile(url, fileName, body) {
  const response = await sendRequest(url, body);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
}

let plotlyPromise;

/** Loads plotly.js on first use, so that its size does not delay the first image. */
export function loadPlotly() {
  plotlyPromise ??= new Promise((resolve, reject) => {
    const properties = { src: "plotly/plotly.min.js", onload: resolve, onerror: reject };
    document.head.append(Object.assign(document.createElement("script"), properties));
  });
  return plotlyPromise;
}
