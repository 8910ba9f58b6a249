/** @file The tree of gates and the selected gate's rule. The server stores and evaluates the rules. */

import { fetchJson } from "./api.js";
import { createElement, createNumberInput, getElement } from "./dom.js";
import { formatColumnTitle, formatNumber } from "./format.js";
import { createRefresher, getColumn, state, subscribe, updateState } from "./state.js";
import { enqueueAction } from "./status.js";

/** @returns {?import("./api.js").Gate} */
export function getSelectedGate() {
  return state.gates.find(({ gate }) => gate.name === state.gateName)?.gate ?? null;
}

function storeGates(gates, preferredName = state.gateName) {
  const isUsable = gates.some(({ gate, error }) => gate.name === preferredName && !error);
  return updateState({ gates, gateName: isUsable ? preferredName : null });
}

/** Saves a change, whose `gate` is computed when its turn comes. If it is refused, the fields show the stored rule. */
function submitChange(buildChange) {
  return enqueueAction(async () => {
    const change = buildChange();
    let gates = [...state.gates];
    let selectedName = state.gateName;
    try {
      gates = await fetchJson("gates", change);
      selectedName =
        change.gate?.name.trim() ?? (change.name === selectedName ? getSelectedGate().parent : selectedName);
    } finally {
      await storeGates(gates, selectedName);
    }
  });
}

/**
 * Adds a gate under an unused name, and selects it.
 * @param {Omit<import("./api.js").Gate, "name">} rule
 */
export function addGate(rule) {
  return submitChange(() => {
    let number = 1;
    while (state.gates.some(({ gate }) => gate.name === `Gate ${number}`)) number++;
    return { name: null, gate: { ...rule, name: `Gate ${number}` } };
  });
}

/**
 * Changes the selected gate.
 * @param {object | ((gate: import("./api.js").Gate) => object)} changes New fields, or a function that computes them.
 */
export function updateGate(changes) {
  return submitChange(() => {
    const gate = getSelectedGate();
    return { name: gate.name, gate: { ...gate, ...(typeof changes === "function" ? changes(gate) : changes) } };
  });
}

function updateShape(index, modifyShape) {
  return updateGate((gate) => {
    const shapes = structuredClone(gate.shapes);
    modifyShape(shapes[index]);
    return { shapes };
  });
}

function deleteGate(name) {
  const hasChildren = state.gates.some(({ gate }) => gate.parent === name);
  if (confirm(`Delete the gate '${name}'${hasChildren ? " and the gates within it" : ""}?`)) {
    submitChange(() => ({ name, gate: null }));
  }
}

function createTreeRow(name, depth, text, isUsable = true) {
  const properties = {
    disabled: !isUsable,
    style: `--depth: ${depth}`,
    onclick: () => updateState({ gateName: name }),
  };
  const label = createElement("strong", {}, name ?? "All tracks");
  const button = createElement("button", properties, label, createElement("span", { title: text }, text));
  const row = createElement("div", { className: name === state.gateName ? "current" : "" }, button);
  if (name !== null) {
    row.append(createElement("button", { ariaLabel: `Delete ${name}`, onclick: () => deleteGate(name) }, "×"));
  }
  return row;
}

function createSubtreeRows(parent, depth) {
  const children = state.gates.filter(({ gate }) => gate.parent === parent);
  return children.flatMap(({ gate, count, total, error }) => {
    const percentage = total ? ` (${formatNumber((100 * count) / total)}%)` : "";
    const text = error ?? `${formatNumber(count)} of ${formatNumber(total)}${percentage}`;
    return [createTreeRow(gate.name, depth, text, !error), ...createSubtreeRows(gate.name, depth + 1)];
  });
}

function createLimitsRow(shapeIndex, axis, column, limits) {
  const title = formatColumnTitle(column);
  const setLimit = (name, value) => updateShape(shapeIndex, (shape) => Object.assign(shape[axis], { [name]: value }));
  const createField = (name) => {
    const field = createNumberInput(limits[name], `${axis} ${name} ${shapeIndex + 1}`, (value) =>
      setLimit(name, value),
    );
    return Object.assign(field, { placeholder: `no ${name}` });
  };
  const { categories } = getColumn(column);
  const accepted = limits.categories ?? categories;
  const createCheckbox = (name) => {
    const toggled = accepted.includes(name) ? accepted.filter((other) => other !== name) : [...accepted, name];
    const properties = {
      type: "checkbox",
      checked: accepted.includes(name),
      onchange: () => setLimit("categories", toggled),
    };
    return createElement("label", {}, createElement("input", properties), name);
  };
  const fields = categories?.map(createCheckbox) ?? [createField("min"), "to", createField("max")];
  return createElement("div", { className: "row limits" }, createElement("span", { title }, title), ...fields);
}

function createVertexFields(shapeIndex, vertices) {
  const rows = vertices.map((vertex, vertexIndex) => {
    const fields = vertex.map((coordinate, axis) => {
      return createNumberInput(coordinate, `${"xy"[axis]} of vertex ${vertexIndex + 1}`, (value) => {
        return updateShape(shapeIndex, (shape) => shape.vertices[vertexIndex].splice(axis, 1, value));
      });
    });
    return createElement("div", { className: "row" }, ...fields);
  });
  return createElement("details", {}, createElement("summary", {}, `Polygon of ${vertices.length} vertices`), ...rows);
}

function createShapeEditor(gate, shape, index) {
  const axes = gate.y ? ["x", "y"] : ["x"];
  const fields = shape.vertices
    ? [createVertexFields(index, shape.vertices)]
    : axes.map((axis) => createLimitsRow(index, axis, gate[axis], shape[axis]));
  const onclick = () => updateGate(({ shapes }) => ({ shapes: shapes.toSpliced(index, 1) }));
  const properties = { ariaLabel: `Delete shape ${index + 1}`, hidden: gate.shapes.length < 2, onclick };
  const deleteButton = createElement("button", properties, "×");
  return createElement("div", { className: "shape" }, createElement("div", {}, ...fields), deleteButton);
}

/** Rebuilds the shapes' fields. The focus and the open polygons are kept, so that typing can continue. */
function renderShapes(gate) {
  const container = getElement("gate-shapes");
  const focusIndex = [...container.querySelectorAll("input")].indexOf(document.activeElement);
  const openStates = [...container.querySelectorAll("details")].map(({ open }) => open);
  container.replaceChildren(...gate.shapes.map((shape, index) => createShapeEditor(gate, shape, index)));
  for (const [index, details] of container.querySelectorAll("details").entries()) details.open = openStates[index];
  container.querySelectorAll("input")[focusIndex]?.select();
}

function renderGates() {
  const gate = getSelectedGate();
  getElement("gate-tree").replaceChildren(createTreeRow(null, 0, ""), ...createSubtreeRows(null, 1));
  getElement("gate-rule").hidden = !gate;
  getElement("active-gate").hidden = !gate;
  if (!gate) return;
  getElement("active-gate").textContent = `Gate: ${gate.name} ×`;
  getElement("gate-name").value = gate.name;
  getElement("gate-frame").value = gate.frame;
  getElement("gate-frame-label").hidden = [gate.x, gate.y].every((name) => !name || getColumn(name).is_per_track);
  renderShapes(gate);
}

getElement("gate-name").onchange = ({ target }) => updateGate({ name: target.value });
getElement("gate-frame").onchange = ({ target }) => updateGate({ frame: target.valueAsNumber });
getElement("active-gate").onclick = () => updateState({ gateName: null });

subscribe(
  ["version"],
  createRefresher(() => fetchJson("gates"), storeGates),
);
subscribe(["gates", "gateName"], renderGates);
