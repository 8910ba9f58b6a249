/** @file The plotly.js theme and rendering of every chart, in the reports and in the review app. */

const AXIS_STYLE = {
  showline: true,
  linecolor: "#8a94a0",
  ticks: "outside",
  tickcolor: "#8a94a0",
  ticklen: 4,
  showgrid: false,
  zeroline: false,
  automargin: true,
  exponentformat: "none",
  separatethousands: true,
  minorloglabels: "complete",
  title: { standoff: 8, font: { size: 13.5 } },
};

const TEMPLATE = {
  layout: {
    font: { family: "Helvetica, Arial, sans-serif", size: 13, color: "#1c2733" },
    colorway: ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"],
    margin: { l: 56, r: 14, t: 12, b: 44 },
    xaxis: AXIS_STYLE,
    yaxis: { ...AXIS_STYLE, showgrid: true, gridcolor: "#eef1f5" },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    bargap: 0.06,
    hovermode: "closest",
  },
};

const CONFIG = { displayModeBar: false, responsive: true, showTips: false };

const DEFAULT_HEIGHT_PX = 300;
const PNG_SCALE = 4;
/** Includes room for a legend. */
const TITLE_HEIGHT_PX = 48;

/**
 * Draws or updates a chart. Its width follows its container.
 * @param {HTMLElement} container
 * @param {object[]} traces
 * @param {object} layout
 * @returns {Promise<HTMLElement>} The container, which then emits plotly.js events.
 */
export function drawChart(container, traces, { height = DEFAULT_HEIGHT_PX, ...layout }) {
  container.style.height = `${height}px`;
  return Plotly.react(container, traces, { template: TEMPLATE, ...layout, autosize: true }, CONFIG);
}

/**
 * Escapes the HTML tags that plotly.js would interpret in a label.
 * @param {string} text
 */
export function escapeLabel(text) {
  return Object.assign(document.createElement("span"), { textContent: text }).innerHTML;
}

/**
 * Downloads a chart as an image.
 * @param {HTMLElement} container
 * @param {"svg" | "png"} format
 * @param {string} title Plain text. It is drawn above the chart, and names the file.
 */
export function saveChart(container, format, title) {
  const { data, layout } = container;
  const margin = { ...TEMPLATE.layout.margin, ...layout.margin };
  const titledLayout = {
    ...layout,
    title: { text: escapeLabel(title), x: 0.01, y: 0.99, yanchor: "top", pad: { t: 6 }, font: { size: 15 } },
    margin: { ...margin, t: margin.t + TITLE_HEIGHT_PX },
  };
  const size = {
    width: container.clientWidth,
    height: container.clientHeight + TITLE_HEIGHT_PX,
    scale: format === "png" ? PNG_SCALE : 1,
  };
  return Plotly.downloadImage({ data, layout: titledLayout }, { format, filename: title, ...size });
}
