/** @file Draws a report's charts and handles saving and printing. The template appends it to charts.js. */

/** Charts are laid out at these widths for printing, whatever the window's size, and then scaled to the paper. */
const PRINT_WIDTH_PX = { half: 470, wide: 960 };

function saveFigure(figure, format) {
  const filename = figure.dataset.title ?? "figure";
  const chart = figure.querySelector(".chart");
  if (chart) return saveChart(chart, format, filename);
  const properties = { href: figure.querySelector("img").src, download: `${filename}.png` };
  Object.assign(document.createElement("a"), properties).click();
}

function prepareForPrinting() {
  for (const details of document.querySelectorAll("details")) details.open = true;
  for (const chart of document.querySelectorAll(".js-plotly-plot")) {
    const width = chart.closest(".wide") ? PRINT_WIDTH_PX.wide : PRINT_WIDTH_PX.half;
    const height = Number.parseFloat(chart.style.height);
    Plotly.relayout(chart, { width, height, autosize: false });
    chart.style.setProperty("--aspect-ratio", width / height);
    for (const svg of chart.querySelectorAll(".main-svg")) svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  }
}

function restoreAfterPrinting() {
  for (const chart of document.querySelectorAll(".js-plotly-plot")) {
    for (const svg of chart.querySelectorAll(".main-svg")) svg.removeAttribute("viewBox");
    Plotly.relayout(chart, { width: null, height: null, autosize: true });
  }
}

addEventListener("beforeprint", prepareForPrinting);
addEventListener("afterprint", restoreAfterPrinting);

for (const button of document.querySelectorAll("figure .save button")) {
  button.onclick = () => saveFigure(button.closest("figure"), button.dataset.format);
}

for (const chart of document.querySelectorAll(".chart")) {
  const [traces, layout] = JSON.parse(chart.dataset.chart);
  await drawChart(chart, traces, layout);
  await new Promise((resolve) => setTimeout(resolve)); // Yields to the event loop, so the page stays responsive.
}
