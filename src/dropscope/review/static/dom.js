/** @file DOM helpers. Text enters the page only as text nodes, never as markup. */

import { formatColumnTitle } from "./format.js";
import { run } from "./state.js";

const MESSAGE_TIMEOUT_MS = 8000;

/** @param {string} id */
export const getElement = (id) => document.getElementById(id);

/** @param {string} selector */
export const queryElements = (selector) => [...document.querySelectorAll(selector)];

/**
 * Creates an element.
 * @param {string} tag
 * @param {object} properties DOM properties, not attributes.
 * @param {...(Node | string)} children
 */
export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * Fills a menu with the run's measurements, in their groups.
 * @param {HTMLSelectElement} select
 * @param {string} selectedColumn
 * @param {...HTMLOptionElement} leadingOptions
 */
export function populateColumnMenu(select, selectedColumn, ...leadingOptions) {
  const groups = Map.groupBy(run.columns, ({ group, is_per_track: isPerTrack }) => {
    return `${group}, per ${isPerTrack ? "track" : "frame"}`;
  });
  select.append(...leadingOptions);
  for (const [label, columns] of groups) {
    const options = columns.map(({ name, description }) => {
      return createElement("option", { value: name, title: `${name}: ${description}` }, formatColumnTitle(name));
    });
    select.append(createElement("optgroup", { label }, ...options));
  }
  select.value = selectedColumn;
}

/**
 * Creates a field for a number.
 * @param {?number} value Null leaves the field empty.
 * @param {string} ariaLabel
 * @param {(value: ?number) => unknown} handleChange Receives null if the field was emptied.
 */
export function createNumberInput(value, ariaLabel, handleChange) {
  const input = createElement("input", { type: "number", step: "any", value: value ?? "", ariaLabel });
  input.onchange = () => {
    if (input.validity.badInput) return showMessage("That is not a number.");
    return handleChange(input.value === "" ? null : input.valueAsNumber);
  };
  return input;
}

let messageTimer;

/**
 * Shows a message above the map.
 * @param {string} text An empty string hides the current message.
 * @param {{persistent?: boolean, isNote?: boolean}} [options] A persistent message has no timeout. A note is not
 *   styled as a problem.
 */
export function showMessage(text, { persistent = false, isNote = false } = {}) {
  clearTimeout(messageTimer);
  Object.assign(getElement("message"), { textContent: text, hidden: !text, className: isNote ? "note" : "" });
  if (text && !persistent) messageTimer = setTimeout(() => showMessage(""), MESSAGE_TIMEOUT_MS);
}
