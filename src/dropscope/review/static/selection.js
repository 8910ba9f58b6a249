/** @file The selected droplet: loads it, follows its track through time, and highlights it on the map. */

import { buildQuery, fetchJson } from "./api.js";
import { centreOnDroplet, keepInView, map } from "./map.js";
import { computeVertices } from "./outlines.js";
import { createRefresher, state, subscribe, updateState } from "./state.js";

const RING_MARGIN_RADII = 0.12;
const HALO_WIDTH_PX = 2.5;

const layerGroup = L.layerGroup().addTo(map);
map.createPane("selection").style.zIndex = 450; // Above Leaflet's overlay pane.

/** Draws a white shape on a dark halo, which is visible on any image. */
function drawWithHalo(createShape, style) {
  const options = { pane: "selection", interactive: false, fill: false, ...style };
  createShape({ ...options, color: "black", opacity: 0.55, weight: style.weight + HALO_WIDTH_PX }).addTo(layerGroup);
  createShape({ ...options, color: "white" }).addTo(layerGroup);
}

function drawRing(detection, style) {
  const { x, y, radius, rays } = detection;
  const margin = RING_MARGIN_RADII * radius;
  if (rays) drawWithHalo((options) => L.polygon(computeVertices(detection, margin), options), style);
  else drawWithHalo((options) => L.circle([y, x], { radius: radius + margin, ...options }), style);
}

/** Only the accepted track gets a solid ring. A candidate is dashed, since it may be another droplet. */
function renderSelection() {
  layerGroup.clearLayers();
  const { droplet } = state;
  if (droplet?.position !== state.position) return;
  const vertices = droplet.whole_track.map(({ x, y }) => [y, x]);
  drawWithHalo((options) => L.polyline(vertices, options), { weight: 1.5 });
  const detection = droplet.whole_track.find(({ frame }) => frame === state.frame);
  if (detection) drawRing(detection, { weight: 2.5, className: "selection-ring" });
  const candidate = droplet.candidates[state.candidateIndex];
  if (candidate && state.frame === droplet.frame) drawRing(candidate, { dashArray: "5 6", weight: 1.5 });
}

/** Moves the selection along its accepted track to the frame on screen. */
function followTrack() {
  if (state.mode === "relink" || state.droplet?.position !== state.position) return;
  const track = state.droplet.whole_track;
  const detection = track.find(({ frame }) => frame === state.frame);
  if (!detection || !track.some(({ id }) => id === state.selectedId)) return;
  keepInView(detection);
  if (detection.id !== state.selectedId) return updateState({ selectedId: detection.id, proposedId: null });
}

function loadDroplet() {
  const query = buildQuery({ proposed_id: state.proposedId });
  return state.selectedId === null ? null : fetchJson(`droplet/${state.selectedId}?${query}`);
}

/** Stores a loaded droplet, which is null after its removal. If it is the same one, so is the selected candidate. */
function storeDroplet(droplet) {
  if (!droplet) return updateState({ droplet, selectedId: null });
  const isSameDroplet = droplet.id === state.droplet?.id;
  const candidateId = isSameDroplet ? state.droplet.candidates[state.candidateIndex]?.id : state.proposedId;
  const candidateIndex = droplet.candidates.findIndex(({ id }) => id === candidateId);
  updateState({ droplet, candidateIndex: Math.max(0, candidateIndex) });
}

const refreshDroplet = createRefresher(loadDroplet, storeDroplet);
let pendingRefresh;

/** Resolves when `state.droplet` describes the selected droplet. */
export const waitForDroplet = () => pendingRefresh;

/**
 * Selects a droplet, switches to its position and frame, and centres the map on it.
 * @param {number} selectedId
 * @param {{proposedId?: ?number, tab?: string}} [options] A further candidate to select, and the tab to show.
 */
export async function navigateToDroplet(selectedId, { proposedId = null, tab = "droplet" } = {}) {
  await updateState({ selectedId, proposedId, tab, mode: "select" });
  if (state.droplet?.id !== selectedId) return; // Another droplet was selected while this one was loading.
  centreOnDroplet(state.droplet);
  updateState({ position: state.droplet.position, frame: state.droplet.frame });
}

subscribe(["selectedId", "version"], () => {
  pendingRefresh = refreshDroplet();
  return pendingRefresh;
});
subscribe(["frame"], followTrack);
subscribe(["droplet", "candidateIndex", "frame", "position"], renderSelection);
