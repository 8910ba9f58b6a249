/**
 * @file The gating plot, on which gates are drawn.
 *
 * It shows either the selected gate among its parent's tracks, or the tracks within the selected gate, on any axes.
 */

import { drawChart, saveChart } from "../shared/charts.js";
import { fetchJson, loadPlotly } from "./api.js";
import { getElement, populateColumnMenu } from "./dom.js";
import { formatNumber } from "./format.js";
import { Axis, buildOutlines, createShape } from "./gate-axes.js";
import { addGate, getSelectedGate, updateGate } from "./gates.js";
import { decimatePoints } from "./geometry.js";
import { createRefresher, getColumn, getDefaultColumn, run, state, subscribe } from "./state.js";

const HISTOGRAM_BIN_COUNT = 80;
const DENSITY_COLOUR_SCALE = [
  [0, "#0072B2"],
  [0.5, "#009E73"],
  [1, "#E69F00"],
];

const container = getElement("gate-plot");
/** Whether the plot shows the tracks within the selected gate, so that a drawn gate becomes its child. */
let isWithinGate = false;
let isShiftDrag = false;

const getPlottedGate = () => (isWithinGate ? null : getSelectedGate());

/** Gets the fields of the plotted gate, or of a gate that is drawn now, apart from its name and shapes. */
function getPlotSettings() {
  const { parent, x, y, frame, position, log } = getPlottedGate() ?? {
    parent: state.gateName,
    x: getElement("gate-x").value,
    y: getElement("gate-y").value || null,
    frame: state.frame,
    position: getElement("all-positions").checked ? null : state.position,
    log: [getElement("log-x").checked, getElement("log-y").checked],
  };
  return { parent, x, y, frame, position, log };
}

async function loadPoints() {
  if (state.tab !== "gate") return null;
  const gate = getPlottedGate();
  const settings = getPlotSettings();
  const columns = [settings.x, settings.y].filter(Boolean);
  const [points] = await Promise.all([
    fetchJson("gate-plot", { ...settings, columns, gate: gate?.name }),
    loadPlotly(),
  ]);
  const axes = columns.map((column, index) => new Axis(column, points.values[index], settings.log[index], index));
  const rows = [...points.is_member.keys()];
  const plottedRows = rows.filter((row) => axes.every(({ coordinates }) => Number.isFinite(coordinates[row])));
  return { gate, settings, axes, rows, plottedRows, isMember: points.is_member };
}

function buildScatterPlot({ axes: [x, y], plottedRows }) {
  const cells = decimatePoints(x.coordinates, y.coordinates, plottedRows);
  const trace = {
    x: cells.map(({ index }) => x.coordinates[index]),
    y: cells.map(({ index }) => y.coordinates[index]),
    mode: "markers",
    marker: { size: 4.5, color: cells.map(({ count }) => Math.log(count)), colorscale: DENSITY_COLOUR_SCALE },
  };
  const isLasso = getElement("gate-shape").value === "polygon" && !x.categories && !y.categories;
  return { trace, layout: { dragmode: isLasso ? "lasso" : "select", selectdirection: "d", yaxis: y.buildLayout() } };
}

function buildHistogram({ axes: [x], plottedRows, settings }) {
  const [start, end] = x.range;
  const xbins = { start, end, size: x.categories ? 1 : (end - start) / HISTOGRAM_BIN_COUNT };
  const trace = { type: "histogram", x: plottedRows.map((row) => x.coordinates[row]), xbins };
  const yaxis = { title: { text: "Tracks" }, type: settings.log[1] ? "log" : "linear" };
  return { trace, layout: { dragmode: "select", selectdirection: "h", yaxis } };
}

/** States which tracks are plotted, and counts those that the axes cannot show. */
function describePlot({ settings, axes, rows, plottedRows, isMember }) {
  const { parent, frame, position } = settings;
  const isPerFrame = axes.some(({ column }) => !getColumn(column).is_per_track);
  const scope = [
    parent && `in ${parent}`,
    isPerFrame && `in frame ${frame}`,
    position !== null && `at position ${position}`,
  ];
  const sentences = [[formatNumber(rows.length), "tracks", ...scope].filter(Boolean).join(" ")];
  const missingCount = rows.filter((row) => axes.some(({ values }) => Number.isNaN(values[row]))).length;
  const nonPositiveCount = rows.length - plottedRows.length - missingCount;
  const countMembers = (someRows) => someRows.filter((row) => isMember[row]).length;
  const hiddenMemberCount = countMembers(rows) - countMembers(plottedRows);
  if (missingCount) sentences.push(`${formatNumber(missingCount)} have no value`);
  if (nonPositiveCount) {
    const inGate = hiddenMemberCount ? ` (${formatNumber(hiddenMemberCount)} in the gate)` : "";
    sentences.push(`${formatNumber(nonPositiveCount)} at or below 0 are off the log axis${inGate}`);
  }
  return `${sentences.join("; ")}.`;
}

async function renderPlot(points) {
  if (!points) return;
  const { gate, axes } = points;
  const { trace, layout } = axes.length > 1 ? buildScatterPlot(points) : buildHistogram(points);
  const shapes = gate?.shapes.flatMap((shape) => buildOutlines(shape, axes)) ?? [];
  Plotly.purge(container); // Discards plotly.js's own selection, which `shapes` replaces.
  const xaxis = axes[0].buildLayout();
  const chart = await drawChart(container, [{ ...trace, hoverinfo: "none" }], {
    ...layout,
    xaxis,
    shapes,
    height: 250,
  });
  chart.on("plotly_selected", (selection) => handleSelection(selection, points));
  getElement("plot-note").textContent = describePlot(points);
  getElement("gate-hint").textContent = gate ? "Shift-drag adds to the gate." : "Drag on the plot to gate.";
  getElement("gate-shape").disabled = axes.length < 2 || axes.some(({ categories }) => categories);
}

async function handleSelection(selection, { gate, settings, axes }) {
  if (!selection?.lassoPoints && !selection?.range) return;
  const shape = createShape(selection, axes);
  if (!shape) return refreshPlot();
  await (gate && isShiftDrag
    ? updateGate({ shapes: [...gate.shapes, shape] })
    : addGate({ ...settings, shapes: [shape] }));
}

const refreshPlot = createRefresher(loadPoints, renderPlot);

function renderControls() {
  const gate = getPlottedGate();
  getElement("gate-within").disabled = !gate;
  if (!gate) return;
  getElement("gate-x").value = gate.x;
  getElement("gate-y").value = gate.y ?? "";
  [getElement("log-x").checked, getElement("log-y").checked] = gate.log;
  getElement("all-positions").checked = gate.position === null;
}

function setWithinGate(isWithin) {
  isWithinGate = isWithin;
  renderControls();
  return refreshPlot();
}

function changeSettings(changes) {
  return getPlottedGate() ? updateGate(changes) : refreshPlot();
}

const defaultColumn = getDefaultColumn();
populateColumnMenu(getElement("gate-x"), run.barcodes.length ? `${run.barcodes[0]}_median` : "radius");
populateColumnMenu(getElement("gate-y"), defaultColumn === "radius" ? "" : defaultColumn, new Option("Histogram", ""));
getElement("all-positions-label").hidden = Object.keys(run.positions).length < 2;
for (const id of ["gate-x", "gate-y"]) getElement(id).onchange = () => setWithinGate(true);
for (const id of ["log-x", "log-y"]) {
  getElement(id).onchange = () => changeSettings({ log: [getElement("log-x").checked, getElement("log-y").checked] });
}
getElement("all-positions").onchange = ({ target }) =>
  changeSettings({ position: target.checked ? null : state.position });
getElement("gate-shape").onchange = refreshPlot;
getElement("gate-within").onclick = () => setWithinGate(true);
getElement("gate-tree").addEventListener("click", () => setWithinGate(false)); // Also on the gate already selected.
getElement("save-plot").onclick = () => {
  const { x, y } = getPlotSettings();
  return saveChart(container, "svg", [run.name, state.gateName, x, y].filter(Boolean).join(" "));
};
container.addEventListener("pointerdown", ({ shiftKey }) => {
  isShiftDrag = shiftKey;
});

subscribe(["gateName"], () => setWithinGate(false));
subscribe(["gates"], renderControls);
subscribe(["tab", "gates"], refreshPlot);
subscribe(["position", "frame"], () => getPlottedGate() || refreshPlot());
