/** @file The inspector panel: the selected droplet's link candidates, filmstrip and time series. */

import { drawChart, escapeLabel } from "../shared/charts.js";
import { buildQuery, buildThumbnailUrl, fetchJson, loadPlotly } from "./api.js";
import { createElement, getElement, populateColumnMenu } from "./dom.js";
import { formatNumber, formatPercent, getTimeAxis, LENGTH_PER_PIXEL, LENGTH_UNIT } from "./format.js";
import { computeMaxRadius } from "./outlines.js";
import { navigateToDroplet } from "./selection.js";
import {
  createRefresher,
  getColumn,
  getDefaultColumn,
  getPreviewTrack,
  getVisibleLayers,
  run,
  state,
  subscribe,
  updateState,
} from "./state.js";

const MIN_CONFIDENT_PROBABILITY = 0.9;
/** As in report/images.py. */
const THUMBNAIL_HALF_WIDTH_RADII = 1.25;
const VERDICT_SYMBOLS = { true: "✓", unsure: "?", false: "✗" };

function createThumbnail(id, layers = getVisibleLayers()) {
  return createElement("img", { src: buildThumbnailUrl(id, layers), alt: "" });
}

function formatCandidateStatus(candidate) {
  if (candidate.verdict) return `you: ${candidate.verdict}`;
  if (candidate.is_accepted) return "linked";
  return candidate.other_successor_id !== null ? "taken" : "not linked";
}

function createCandidateCard(candidate, index) {
  const distancePx = Math.hypot(candidate.x - state.droplet.x, candidate.y - state.droplet.y);
  const properties = {
    className: `${index === state.candidateIndex ? "current" : ""} ${candidate.verdict ?? ""}`,
    title: `Frame ${candidate.frame}, ${(distancePx / (2 * candidate.radius)).toFixed(1)} diameters away`,
    onclick: () => updateState({ candidateIndex: index }),
  };
  const label = candidate.verdict === "true" ? VERDICT_SYMBOLS.true : formatPercent(candidate.probability);
  return createElement(
    "button",
    properties,
    createThumbnail(candidate.id),
    createElement("strong", {}, label),
    formatCandidateStatus(candidate),
  );
}

function renderCandidates() {
  const { droplet } = state;
  const dropletCard = createElement(
    "div",
    {},
    createThumbnail(droplet.id),
    createElement("strong", {}, `Frame ${droplet.frame}`),
    droplet.is_cut ? "cut here" : "from →",
  );
  const candidateCards = droplet.candidates.length
    ? droplet.candidates.map(createCandidateCard)
    : [createElement("p", {}, "It has no candidate in an earlier frame.")];
  const container = getElement("candidates");
  container.replaceChildren(dropletCard, ...candidateCards);
  container.querySelector(".current")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function createLinkLabel({ link_probability: probability, verdict }) {
  const className = probability !== null && probability < MIN_CONFIDENT_PROBABILITY ? "uncertain" : "";
  const text = verdict === "true" ? "" : formatPercent(probability).replace("%", "");
  return createElement("span", { className }, text, VERDICT_SYMBOLS[verdict] ?? "");
}

function createFilmstripRow(track, title, createContent) {
  const cells = track.map((detection) => {
    const cell = createElement("td", { onclick: () => navigateToDroplet(detection.id) }, createContent(detection));
    cell.classList.toggle("current", detection.id === state.droplet.id);
    cell.classList.toggle("hypothetical", Boolean(detection.isHypothetical));
    return cell;
  });
  return createElement("tr", {}, createElement("th", { title }, title), ...cells);
}

/** Creates a bar that is correct for one droplet's thumbnail, since each is scaled to its own outline. */
function createScaleBar(droplet) {
  const thumbnailLength = 2 * THUMBNAIL_HALF_WIDTH_RADII * computeMaxRadius(droplet) * LENGTH_PER_PIXEL;
  const power = 10 ** Math.floor(Math.log10(thumbnailLength));
  const length = [5, 2, 1].map((factor) => factor * power).find((candidate) => candidate <= thumbnailLength);
  const style = `--length: ${(100 * length) / thumbnailLength}%`;
  return createElement("span", { className: "scale-bar", style }, `${formatNumber(length)} ${LENGTH_UNIT}`);
}

function renderFilmstrip() {
  const track = getPreviewTrack();
  const { title, getTime } = getTimeAxis(state.droplet.position);
  const timeRow = createFilmstripRow(track, title, ({ frame }) => formatNumber(getTime(frame)));
  const channelRows = state.layers.map((layer) => {
    return createFilmstripRow(track, run.movie.channels[layer.channel], ({ id }) => createThumbnail(id, [layer]));
  });
  const linkRow = createFilmstripRow(track, "Link (%)", createLinkLabel);
  const cellCountRow = createFilmstripRow(track, "Cells", ({ cells, cells_corrected: isCorrected }) => {
    return `${cells ?? "?"}${isCorrected ? VERDICT_SYMBOLS.true : ""}`;
  });
  channelRows.at(-1).querySelector(".current").append(createScaleBar(state.droplet));
  getElement("hypothetical-note").hidden = !track[0].isHypothetical;
  const container = getElement("filmstrip");
  container.replaceChildren(createElement("table", {}, timeRow, ...channelRows, linkRow, cellCountRow));
  container.scrollLeft = container.querySelector(".current").offsetLeft - container.clientWidth / 2;
}

function renderDroplet() {
  const { droplet } = state;
  getElement("placeholder").hidden = Boolean(droplet);
  getElement("droplet").hidden = !droplet;
  if (!droplet) return;
  const diameter = `${formatNumber(2 * droplet.radius * LENGTH_PER_PIXEL)} ${LENGTH_UNIT}`;
  const size = droplet.rays ? `Equivalent diameter ${diameter}` : `${diameter} across`;
  const coordinates = `x ${Math.round(droplet.x)}, y ${Math.round(droplet.y)}`;
  getElement("droplet").dataset.id = droplet.id;
  getElement("droplet-title").textContent = `Track ${droplet.track}`;
  const flags = droplet.flags.map((flag) => `, ${flag}`).join("");
  getElement("droplet-subtitle").textContent = `${size}, at ${coordinates}${flags}`;
  renderCandidates();
  renderFilmstrip();
}

/** Disables the edits while the frame on screen lies outside the selected track. */
function renderAbsence() {
  const isAbsent = state.mode !== "relink" && state.droplet?.whole_track.every(({ frame }) => frame !== state.frame);
  const text = isAbsent ? `Track ${state.droplet.track} has no droplet in frame ${state.frame}.` : "";
  Object.assign(getElement("absence-note"), { textContent: text, hidden: !text });
  getElement("droplet-edits").disabled = Boolean(isAbsent);
}

async function loadTimeSeries() {
  if (!state.droplet) return null;
  const { id, position } = state.droplet;
  const column = getElement("time-series-column").value;
  const [series] = await Promise.all([fetchJson(`time-series/${id}?${buildQuery({ column })}`), loadPlotly()]);
  return series && { ...series, position, column };
}

function renderTimeSeries(series) {
  if (!series || !state.droplet) return;
  const { track, population, position, column } = series;
  const { title, getTime } = getTimeAxis(position);
  const { categories } = getColumn(column);
  const toAxis = (frames) => frames.map(getTime);
  const band = { x: toAxis(population.frame), mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const traces = [
    { ...band, y: population.low },
    { ...band, y: population.high, fill: "tonexty", fillcolor: "#e6eaef" },
    { ...band, y: population.median, line: { color: "#8a94a0", width: 1.5 } },
    { x: toAxis(track.frame), y: track.value, mode: "lines+markers", line: { color: "#0072B2" }, hoverinfo: "x+y" },
  ];
  const xaxis = { title: { text: title } };
  const yaxis = categories
    ? {
        tickvals: [...categories.keys()],
        ticktext: categories.map(escapeLabel),
        range: [-0.5, categories.length - 0.5],
      }
    : {};
  const layout = { height: 150, showlegend: false, xaxis, yaxis, margin: { t: 4, b: 36, l: 44 } };
  return drawChart(getElement("time-series"), categories ? traces.slice(-1) : traces, layout); // No quantiles of names.
}

const refreshTimeSeries = createRefresher(loadTimeSeries, renderTimeSeries);

populateColumnMenu(getElement("time-series-column"), getDefaultColumn());
getElement("time-series-column").onchange = refreshTimeSeries;
subscribe(["droplet", "frame", "mode"], renderAbsence);
subscribe(["droplet", "candidateIndex", "layers", "tab"], renderDroplet);
subscribe(["droplet"], refreshTimeSeries);
