/** @file The observable application state, and values derived from it. */

import { fetchJson } from "./api.js";

/** The movie, frame times, columns and default display settings. Only a running acquisition changes them. */
export const run = await fetchJson("run");

const LAYERS_STORAGE_KEY = `layers ${run.movie.fingerprint}`;

const hasRole = (channelName) => Object.values(run.roles).flat().includes(channelName);

/** Modify it only through `updateState`. */
export const state = {
  position: run.default_position,
  frame: getFrames(run.default_position).at(-1),
  /** @type {?number} ID of the selected droplet. It follows its track when the frame changes. */
  selectedId: null,
  /** @type {?import("./api.js").Droplet} Details of `selectedId`, once loaded. */
  droplet: null,
  /** @type {?number} ID of a droplet to offer as a further candidate, during a swap. */
  proposedId: null,
  /** Index of the selected candidate in `droplet.candidates`. */
  candidateIndex: 0,
  /** @type {import("./api.js").Layer[]} */
  layers: JSON.parse(localStorage.getItem(LAYERS_STORAGE_KEY)) ?? getDefaultLayers(),
  colourColumn: "link_probability",
  showCircles: true,
  trailLength: 1,
  tab: "droplet",
  /** @type {"select" | "relink" | "count" | "add" | "exclude"} What the next click on the map or digit key does. */
  mode: "select",
  /** @type {Array<{gate: import("./api.js").Gate, count?: number, total?: number, error?: string}>} */
  gates: [],
  /** @type {?string} The gate that restricts the circles, the list, the queue and the export. */
  gateName: null,
  /** @type {import("./api.js").Status} */
  status: run.status,
  /** Increases when the server's links or measurements change. */
  version: run.status.version,
};

const subscribers = [];

/**
 * Registers a callback for changes of the state.
 * @param {string[]} keys The keys that it depends on.
 * @param {() => unknown} callback
 */
export function subscribe(keys, callback) {
  subscribers.push({ keys, callback });
}

/**
 * Updates the state and notifies the subscribers of the keys that changed.
 * @param {Partial<typeof state>} changes
 * @returns {Promise<unknown>} Resolves when all of them have finished.
 */
export function updateState(changes) {
  const changedKeys = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  const affected = subscribers.filter(({ keys }) => keys.some((key) => changedKeys.includes(key)));
  return Promise.all(affected.map(({ callback }) => callback()));
}

/** Calls every subscriber, for the initial render. */
export function notifyAllSubscribers() {
  return Promise.all(subscribers.map(({ callback }) => callback()));
}

/**
 * Creates a function that loads data and renders it, discarding stale responses.
 * @template Data
 * @param {() => Data | Promise<Data>} load
 * @param {(data: Data) => unknown} render
 * @returns {() => Promise<unknown>} A superseded call renders nothing, and resolves with the latest call.
 */
export function createRefresher(load, render) {
  let latestCall;
  return () => {
    const call = Promise.resolve(load()).then((data) => (call === latestCall ? render(data) : latestCall));
    latestCall = call;
    return call;
  };
}

/**
 * Gets the indices of a position's analysed frames, which need not start at 0.
 * @param {number} position
 * @returns {number[]}
 */
export function getFrames(position) {
  return run.positions[position].frames;
}

/**
 * Gets the analysed frame of a position that is nearest to `frame`.
 * @param {number} position
 * @param {number} frame
 */
export function clampFrame(position, frame) {
  return getFrames(position).findLast((index) => index <= frame) ?? getFrames(position)[0];
}

/**
 * Gets the description of a measurement.
 * @param {string} name
 * @returns {import("./api.js").Column | undefined}
 */
export function getColumn(name) {
  return run.columns.find((column) => column.name === name);
}

/** Gets the display settings that the server estimated. */
export function getDefaultLayers() {
  return run.layers.map((layer) => ({ ...layer, visible: hasRole(run.movie.channels[layer.channel]) }));
}

/** Gets the selected droplet if it is loaded and lies in the image on screen, and otherwise null. */
export function getShownDroplet() {
  const { droplet, selectedId, position, frame } = state;
  return droplet?.id === selectedId && droplet.position === position && droplet.frame === frame ? droplet : null;
}

/** Gets the layers that are switched on. */
export function getVisibleLayers() {
  return state.layers.filter((layer) => layer.visible);
}

/** Gets the measurement to plot by default: a relocation, otherwise an assay channel's mean, otherwise the radius. */
export function getDefaultColumn() {
  const assayChannels = run.movie.channels.filter((name) => !hasRole(name));
  const relocations = assayChannels.map((name) => `${name}_relocation`);
  const means = assayChannels.map((name) => `${name}_mean`);
  return [...relocations, ...means, "radius"].find((name) => getColumn(name));
}

/**
 * Gets the selected droplet's track as it would be if the selected candidate were accepted.
 * @returns {Array<import("./api.js").Detection & {isHypothetical?: boolean}>}
 */
export function getPreviewTrack() {
  const { candidates, forward_track: forwardTrack } = state.droplet;
  const candidate = candidates[state.candidateIndex];
  if (!candidate) return forwardTrack;
  const [selected, ...successors] = forwardTrack;
  return [
    ...candidate.backward_track.map((detection) => ({ ...detection, isHypothetical: !candidate.is_accepted })),
    { ...selected, link_probability: candidate.probability, verdict: candidate.verdict },
    ...successors,
  ];
}

subscribe(["layers"], () => localStorage.setItem(LAYERS_STORAGE_KEY, JSON.stringify(state.layers)));
