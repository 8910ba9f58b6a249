/** @file The keyboard shortcuts. */

import { stepFrame, togglePlayback } from "./controls.js";
import { ACTIONS, setCellCount, stopRelinking } from "./corrections.js";
import { getElement } from "./dom.js";
import { finishRegion } from "./map-tools.js";
import { state, updateState } from "./state.js";
import { enqueueAction } from "./status.js";

const TEXT_FIELD_SELECTOR = "input:is([type=text], [type=number], [type=search])";

/** Whether the focus was moved with Tab. Only then does a menu, slider or button keep the keys that operate it. */
let isKeyboardFocus = false;

function cycleCandidate(offset) {
  const count = state.droplet?.candidates.length;
  if (count) updateState({ candidateIndex: (state.candidateIndex + offset + count) % count });
}

function cancel() {
  if (state.mode === "relink") return stopRelinking();
  return updateState(state.mode === "select" ? { selectedId: null } : { mode: "select" });
}

const showShortcuts = () => getElement("shortcuts").showModal();
const focusSearch = () => getElement("find").select();

/** Keys that edit nothing, and may therefore auto-repeat. */
const NAVIGATION_KEYS = {
  ArrowLeft: () => stepFrame(-1),
  ArrowRight: () => stepFrame(1),
  ArrowUp: () => cycleCandidate(-1),
  ArrowDown: () => cycleCandidate(1),
  " ": togglePlayback,
  Escape: cancel,
  "?": showShortcuts,
  "/": focusSearch,
};

function handleDigit(event) {
  if (state.mode !== "count") {
    getElement("find").value = "";
    return getElement("find").focus(); // The browser then types the digit there.
  }
  event.preventDefault();
  updateState({ mode: "select" });
  enqueueAction(() => setCellCount(Number(event.key)));
}

function handleKeyDown(event) {
  const { target } = event;
  const key = event.key.toLowerCase();
  isKeyboardFocus ||= key === "tab";
  if (getElement("shortcuts").open) return;
  if (target.matches(TEXT_FIELD_SELECTOR)) {
    if (key === "escape" || (key === "enter" && !target.form)) target.blur();
    return;
  }
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (hasModifier && (key !== ACTIONS.undo.key || event.shiftKey)) return;
  const ownKeys = target.matches("select, [type=range]") ? /^( |arrow.*)$/ : /^ $/;
  if (isKeyboardFocus && target !== document.body && ownKeys.test(key)) return;
  if (/^\d$/.test(key)) return handleDigit(event);

  const action = Object.values(ACTIONS).find((candidate) => candidate.key === key);
  if (event.key in NAVIGATION_KEYS) NAVIGATION_KEYS[event.key]();
  else if (key === "enter" && state.mode === "exclude") finishRegion();
  else if (!action) return;
  else if (!event.repeat) action.run();
  event.preventDefault();
}

addEventListener("keydown", handleKeyDown);
addEventListener("pointerdown", () => {
  isKeyboardFocus = false;
});
getElement("help").onclick = showShortcuts;
