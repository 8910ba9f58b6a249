/** @file The controls for position, time, channels, contrast, colours and tabs. */

import { createElement, createNumberInput, getElement, populateColumnMenu, queryElements, showMessage } from "./dom.js";
import { formatNumber, getTimeAxis, roundForDisplay } from "./format.js";
import {
  clampFrame,
  getDefaultLayers,
  getFrames,
  getVisibleLayers,
  run,
  state,
  subscribe,
  updateState,
} from "./state.js";

const PLAYBACK_INTERVAL_MS = 350;
// How far a contrast slider extends beyond the default display range, as fractions of that range.
const SLIDER_MARGIN_BELOW = 0.3;
const SLIDER_MARGIN_ABOVE = 0.7;

/**
 * Moves through time, stopping at the first and the last frame.
 * @param {number} offset Number of frames.
 */
export function stepFrame(offset) {
  const frames = getFrames(state.position);
  return updateState({ frame: frames[frames.indexOf(state.frame) + offset] ?? state.frame });
}

/** @type {?AbortController} */
let playback = null;

/** Starts or stops looping playback. */
export async function togglePlayback() {
  playback?.abort();
  playback = playback ? null : new AbortController();
  getElement("play").textContent = playback ? "Pause" : "Play";
  if (!playback) return;
  const { signal } = playback;
  while (!signal.aborted) {
    const delay = new Promise((resolve) => setTimeout(resolve, PLAYBACK_INTERVAL_MS));
    const frames = getFrames(state.position);
    await Promise.all([updateState({ frame: frames[(frames.indexOf(state.frame) + 1) % frames.length] }), delay]);
  }
}

function renderTimeline() {
  const frames = getFrames(state.position);
  const { unit, getTime } = getTimeAxis(state.position);
  Object.assign(getElement("frame"), { max: frames.length - 1, value: frames.indexOf(state.frame) });
  getElement("position").value = state.position;
  getElement("time").value = `Frame ${state.frame}${unit ? ` · ${formatNumber(getTime(state.frame))} ${unit}` : ""}`;
}

function renderTabs() {
  for (const panel of queryElements("[data-panel]")) panel.hidden = !panel.dataset.panel.split(" ").includes(state.tab);
  for (const tab of queryElements("[data-tab]")) tab.classList.toggle("current", tab.dataset.tab === state.tab);
}

function updateLayer(channel, changes) {
  updateState({ layers: state.layers.with(channel, { ...state.layers[channel], ...changes }) });
}

function setContrastLimit(channel, limit, value) {
  const { low, high } = { ...state.layers[channel], [limit]: value };
  const isValid = value !== null && low < high;
  if (!isValid) showMessage("The contrast needs two numbers, with the black level below the white level.");
  updateLayer(channel, isValid ? { low, high } : {});
}

/** Appends one channel's controls, and returns a function that shows a layer's settings in them. */
function appendChannelControls({ channel, low, high, tint }) {
  const name = run.movie.channels[channel];
  const checkbox = createElement("input", { type: "checkbox" });
  checkbox.onchange = () => {
    // The last visible channel cannot be switched off.
    updateLayer(channel, { visible: checkbox.checked || getVisibleLayers().length === 1 });
  };
  const min = low - SLIDER_MARGIN_BELOW * (high - low);
  const max = high + SLIDER_MARGIN_ABOVE * (high - low);
  const controls = ["low", "high"].map((limit) => {
    const slider = createElement("input", { type: "range", step: "any", min, max, tabIndex: -1, ariaHidden: "true" });
    slider.onchange = () => setContrastLimit(channel, limit, roundForDisplay(slider.valueAsNumber));
    const field = createNumberInput(null, `${name} ${limit}`, (value) => setContrastLimit(channel, limit, value));
    return { limit, slider, field };
  });
  const [lowControls, highControls] = controls;
  getElement("channels").append(
    createElement("label", { title: name }, checkbox, " ", name),
    lowControls.field,
    createElement(
      "span",
      { className: "contrast", style: `--tint: #${tint}` },
      lowControls.slider,
      highControls.slider,
    ),
    highControls.field,
  );
  return (layer) => {
    checkbox.checked = layer.visible;
    for (const { limit, slider, field } of controls) {
      slider.value = layer[limit];
      field.value = roundForDisplay(layer[limit]);
    }
  };
}

const channelRenderers = run.layers.map(appendChannelControls);

getElement("name").textContent = run.name;
document.title = `${run.name} · dropscope`;

const positionMenu = getElement("position");
positionMenu.append(...Object.keys(run.positions).map((position) => new Option(`Position ${position}`, position)));
positionMenu.hidden = positionMenu.length < 2;
positionMenu.onchange = () => {
  const position = Number(positionMenu.value);
  updateState({ position, frame: clampFrame(position, state.frame), selectedId: null, mode: "select" });
};

getElement("reset-contrast").onclick = () => {
  const layers = getDefaultLayers().map((layer, index) => ({ ...layer, visible: state.layers[index].visible }));
  updateState({ layers });
};
populateColumnMenu(getElement("colour"), state.colourColumn);
getElement("colour").onchange = ({ target }) => updateState({ colourColumn: target.value });
getElement("circles").onchange = ({ target }) => updateState({ showCircles: target.checked });
getElement("trail").onchange = ({ target }) => updateState({ trailLength: Number(target.value) });
getElement("frame").oninput = ({ target }) => updateState({ frame: getFrames(state.position)[target.valueAsNumber] });
getElement("play").onclick = togglePlayback;
for (const tab of queryElements("[data-tab]")) tab.onclick = () => updateState({ tab: tab.dataset.tab });

subscribe(["position", "frame", "version"], renderTimeline);
subscribe(["tab"], renderTabs);
subscribe(["layers"], () => {
  for (const layer of state.layers) channelRenderers[layer.channel](layer);
});
