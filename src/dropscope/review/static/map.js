/** @file The Leaflet map of the movie. Its coordinates are image pixels, [y, x], and zoom 0 is full resolution. */

import { buildLayerQuery } from "./api.js";
import { getElement } from "./dom.js";
import { formatNumber, LENGTH_PER_PIXEL, LENGTH_UNIT } from "./format.js";
import { getVisibleLayers, run, state, subscribe } from "./state.js";

/** Radius on screen to which `centreOnDroplet` magnifies a droplet, up to `MAX_INSPECTION_ZOOM`. */
const INSPECTION_RADIUS_PX = 30;
const MAX_INSPECTION_ZOOM = 3;
/** On each side, as a fraction of the view. It keeps a followed droplet clear of the floating controls. */
const FOLLOW_MARGIN = 0.35;

// Coordinates refer to pixel centres, so the image's edges are at half-integers.
const bounds = L.latLngBounds([-0.5, -0.5], [run.movie.height - 0.5, run.movie.width - 0.5]);
const minZoom = -run.tiles.max_level - 1;

export const map = L.map(getElement("map"), {
  crs: { ...L.CRS.Simple, transformation: new L.Transformation(1, 0.5, 1, 0.5) },
  minZoom,
  maxZoom: 4,
  zoomSnap: 0.1,
  wheelPxPerZoomLevel: 90,
  keyboard: false,
  doubleClickZoom: false,
  fadeAnimation: false,
  attributionControl: false,
  zoomControl: false,
}).fitBounds(bounds);

const ScaleBar = L.Control.Scale.extend({
  _updateMetric(maxLengthPx) {
    const maxLength = maxLengthPx * LENGTH_PER_PIXEL;
    const length = this._getRoundNum(maxLength);
    this._updateScale(this._mScale, `${formatNumber(length)} ${LENGTH_UNIT}`, length / maxLength);
  },
});
new ScaleBar({ imperial: false, position: "bottomright" }).addTo(map);
L.control.zoom({ position: "topright" }).addTo(map);

const MovieTileLayer = L.TileLayer.extend({
  getTileUrl({ x, y, z }) {
    const { position, frame, layerQuery } = this.options;
    return `tile/${position}/${frame}/${-z}/${x}/${y}?${layerQuery}`;
  },
});

let displayedLayer = null;
let pendingLayer = null;

/** Shows the current frame. The tile layers are double-buffered, so that stepping through time does not flicker. */
function renderFrame() {
  const layer = new MovieTileLayer("", {
    position: state.position,
    frame: state.frame,
    layerQuery: buildLayerQuery(getVisibleLayers()),
    tileSize: run.tiles.size,
    bounds,
    minZoom,
    minNativeZoom: -run.tiles.max_level,
    maxNativeZoom: 0,
    keepBuffer: 1,
    updateWhenZooming: false,
  }).addTo(map);
  pendingLayer?.remove();
  pendingLayer = layer;
  return new Promise((resolve) => {
    const swapLayers = () => {
      if (pendingLayer === layer) {
        displayedLayer?.remove();
        displayedLayer = layer;
        pendingLayer = null;
      }
      resolve();
    };
    layer.once("remove", resolve);
    if (layer.isLoading()) layer.once("load", swapLayers);
    else swapLayers();
  });
}

/**
 * Centres the map on a droplet, and zooms in if it would be too small to inspect.
 * @param {import("./api.js").Detection} detection
 */
export function centreOnDroplet({ x, y, radius }) {
  const inspectionZoom = Math.min(Math.log2(INSPECTION_RADIUS_PX / radius), MAX_INSPECTION_ZOOM);
  const zoom = map.getZoom() < inspectionZoom - 1 ? inspectionZoom : map.getZoom();
  map.setView([y, x], zoom, { animate: false });
}

/**
 * Centres the map on a droplet that is outside the middle of the view, without zooming.
 * @param {import("./api.js").Detection} detection
 */
export function keepInView({ x, y }) {
  const isWholeImageVisible = map.getBounds().pad(0.01).contains(bounds);
  if (isWholeImageVisible || map.getBounds().pad(-FOLLOW_MARGIN).contains([y, x])) return;
  map.setView([y, x], map.getZoom(), { animate: false });
}

subscribe(["position", "frame", "layers"], renderFrame);
