/** @file What the mouse does on the map: select or relink a droplet, add one, or draw a region to exclude. */

import { downloadFile } from "./api.js";
import { relinkTo } from "./corrections.js";
import { getElement, queryElements, showMessage } from "./dom.js";
import { map } from "./map.js";
import { findDropletAt } from "./overlay.js";
import { run, state, subscribe, updateState } from "./state.js";
import { enqueueAction, renderStatus, runExclusively, saveCorrection } from "./status.js";

const INSTRUCTIONS = {
  relink: "Click the same droplet in this earlier frame. Esc cancels.",
  count: "Type the number of cells, 0 to 9. Esc cancels.",
  add: "Click the centre of the missed droplet, or drag from its centre to its rim. Esc ends.",
  exclude: "Click the corners of the region, then the first corner again, or press Enter. Esc cancels.",
};
/** On screen. A shorter drag is a click, and a click this near to the first corner closes the region. */
const CLICK_TOLERANCE_PX = 8;
/** Used if the run has no droplets. */
const DEFAULT_RADIUS_PX = 20;
const DRAFT_STYLE = { color: "#FFD21F", weight: 2, dashArray: "5 5", fill: false, interactive: false };
const REGION_STYLE = { color: "#F2570A", weight: 2, fillOpacity: 0.25, interactive: false, className: "region" };

const storedShapes = L.layerGroup().addTo(map);
const draftRegion = L.polygon([], { ...DRAFT_STYLE, fill: true });
let corners = [];

const measureScreenDistance = (a, b) => map.latLngToContainerPoint(a).distanceTo(map.latLngToContainerPoint(b));

function submitMapEdit(edit) {
  return enqueueAction(async () => renderStatus(await saveCorrection(edit)));
}

/** Saves the region that is being drawn. */
export function finishRegion() {
  if (corners.length < 3) return showMessage("A region needs at least three corners.");
  const vertices = corners.map(({ lng, lat }) => [lng, lat]);
  updateState({ mode: "select" });
  return submitMapEdit({ action: "exclude", position: state.position, vertices });
}

function addCorner(latlng) {
  if (corners.length >= 3 && measureScreenDistance(latlng, corners[0]) < CLICK_TOLERANCE_PX) return finishRegion();
  corners.push(latlng);
  draftRegion.setLatLngs(corners).addTo(map);
}

function handleClick({ latlng }) {
  if (state.mode === "exclude") return addCorner(latlng);
  if (state.mode === "add") return;
  const id = findDropletAt(latlng);
  if (state.mode !== "relink") updateState({ selectedId: id, proposedId: null, tab: "droplet", mode: "select" });
  else if (id !== null) runExclusively(() => relinkTo(id));
}

function startCircle({ latlng: centre, originalEvent }) {
  if (state.mode !== "add" || originalEvent.button !== 0) return;
  const { position, frame } = state;
  const defaultRadius = run.typical_radius ?? DEFAULT_RADIUS_PX;
  const circle = L.circle(centre, { ...DRAFT_STYLE, radius: defaultRadius }).addTo(map);
  const resize = ({ latlng }) => {
    const isDrag = measureScreenDistance(latlng, centre) >= CLICK_TOLERANCE_PX;
    circle.setRadius(isDrag ? Math.hypot(latlng.lng - centre.lng, latlng.lat - centre.lat) : defaultRadius);
  };
  const finish = () => {
    map.off("mousemove", resize);
    circle.remove();
    if (state.mode !== "add") return;
    submitMapEdit({ action: "add", position, frame, x: centre.lng, y: centre.lat, radius: circle.getRadius() });
  };
  map.on("mousemove", resize);
  addEventListener("mouseup", finish, { once: true });
}

function renderMode() {
  const { mode } = state;
  if (mode !== "select" || document.body.dataset.mode in INSTRUCTIONS) {
    showMessage(INSTRUCTIONS[mode] ?? "", { persistent: true, isNote: true });
  }
  document.body.dataset.mode = mode;
  for (const button of queryElements("#tools [data-action]")) button.ariaPressed = button.dataset.action === mode;
  if (mode === "add") map.dragging.disable();
  else map.dragging.enable();
  corners = [];
  draftRegion.remove();
}

/** Draws the excluded regions, and the added droplets that have not been measured yet. */
function renderStoredShapes() {
  const { regions, pending_circles: circles } = state.status;
  storedShapes.clearLayers();
  for (const { vertices, position } of regions) {
    const points = vertices.map(([x, y]) => [y, x]);
    if (position === null || position === state.position) L.polygon(points, REGION_STYLE).addTo(storedShapes);
  }
  for (const { position, frame, x, y, radius } of circles) {
    if (position !== state.position || frame !== state.frame) continue;
    L.circle([y, x], { ...DRAFT_STYLE, radius }).addTo(storedShapes);
  }
  getElement("save-regions").hidden = regions.length === 0;
}

map.on("click", handleClick);
map.on("mousedown", startCircle);
getElement("save-regions").onclick = () => downloadFile("regions", `${run.name} regions.geojson`);

subscribe(["mode"], renderMode);
subscribe(["status", "position", "frame"], renderStoredShapes);
