/** @file The tracks of the selected gate, or all tracks: a sortable gallery or table, and their export. */

import { buildThumbnailUrl, downloadFile, fetchJson } from "./api.js";
import { createElement, getElement, populateColumnMenu, queryElements } from "./dom.js";
import { formatColumnTitle, formatNumber, formatValue } from "./format.js";
import { navigateToDroplet } from "./selection.js";
import { createRefresher, getColumn, getDefaultColumn, getVisibleLayers, run, state, subscribe } from "./state.js";
import { enqueueAction, refreshStatus } from "./status.js";

const PAGE_SIZE = 48;
const MAX_LISTED_TRACKS = 2000;

let limit = PAGE_SIZE;

async function loadTracks() {
  if (state.tab === "droplet") return null;
  const [sortBy, direction] = getElement("list-order").value.split(" ");
  const request = {
    gate: state.gateName,
    column: getElement("list-column").value,
    frame: state.frame,
    sort_by: sortBy,
    descending: direction === "descending",
    limit,
  };
  return { ...request, ...(await fetchJson("track-list", request)) };
}

function createGallery({ items, column }) {
  const cards = items.map(({ track, id, value }) => {
    return createElement(
      "button",
      { onclick: () => navigateToDroplet(id), title: `Track ${track}` },
      createElement("img", { src: buildThumbnailUrl(id, getVisibleLayers()), alt: "", loading: "lazy" }),
      createElement("strong", {}, track),
      createElement("span", {}, formatValue(value, column)),
    );
  });
  return createElement("div", { id: "gallery" }, ...cards);
}

function createTable({ items, column, sort_by: sortBy, descending }) {
  const titles = { track: "Track", value: formatColumnTitle(column), cells: "Cells", frame_count: "Frames" };
  const headers = Object.entries(titles).map(([key, title]) => {
    const onclick = () => {
      getElement("list-order").value = `${key} ${key === sortBy && !descending ? "descending" : "ascending"}`;
      refreshList();
    };
    const ariaSort = key === sortBy ? (descending ? "descending" : "ascending") : "none";
    return createElement("th", { ariaSort }, createElement("button", { onclick }, title));
  });
  const rows = items.map(({ track, id, value, cells, frame_count: frameCount }) => {
    const link = createElement("button", {}, track);
    const contents = [link, formatValue(value, column), cells ?? "?", frameCount];
    const tableCells = contents.map((content) => createElement("td", {}, content));
    return createElement("tr", { onclick: () => navigateToDroplet(id) }, ...tableCells);
  });
  return createElement("table", { id: "track-table" }, createElement("tr", {}, ...headers), ...rows);
}

function renderTracks(list) {
  if (!list) return;
  const { total, gate, column, frame } = list;
  getElement("list-title").textContent =
    `${formatNumber(total)} track${total === 1 ? "" : "s"}${gate ? ` in ${gate}` : ""}`;
  getElement("list-frame").textContent = getColumn(column).is_per_track ? "" : `in frame ${frame}`;
  getElement("list").replaceChildren(
    getElement("list-view").value === "gallery" ? createGallery(list) : createTable(list),
  );
  getElement("show-more").hidden = list.items.length >= Math.min(total, MAX_LISTED_TRACKS);
}

const refreshList = createRefresher(loadTracks, renderTracks);

/** The server first applies pending corrections, so the screen is refreshed to match the file. */
async function exportTracks(format) {
  const kind = getElement("export-kind").value;
  const gate = state.gateName;
  await downloadFile("export", `${run.name} ${gate ?? "all"} ${kind}.${format}`, { gate, kind, format });
  await refreshStatus();
}

populateColumnMenu(getElement("list-column"), getDefaultColumn());
for (const id of ["list-column", "list-order", "list-view"]) getElement(id).onchange = refreshList;
getElement("show-more").onclick = () => {
  limit = Math.min(limit + PAGE_SIZE, MAX_LISTED_TRACKS);
  refreshList();
};
for (const button of queryElements("[data-export]")) {
  button.onclick = () => enqueueAction(() => exportTracks(button.dataset.export));
}

subscribe(["gateName"], () => {
  limit = PAGE_SIZE;
});
subscribe(["tab", "frame", "version", "layers", "gates", "gateName"], refreshList);
