// Choosing a moment or a range on the chart, by mouse or by keyboard. It follows moment_graph.js.
/// <reference path="moment_graph.js" />
(() => {
  const MAX_SITES = 5, MIN_DRAG = 5;
  const panel = document.getElementById("moment");
  const [heading, close, table] = ["h3", "button", "table"].map((part) => panel?.querySelector(part));
  if (!panel || !heading || !close || !(table instanceof HTMLTableElement)) return;

  /** @type {Timeline} */
  const timeline = JSON.parse(panel.dataset.timeline ?? "");
  /** @type {string[]} */
  const labels = JSON.parse(panel.dataset.labels ?? "");
  const peak = timeline.peak && { ...timeline.peak.heap, label: panel.dataset.peakLabel ?? "" };
  const moments = [...timeline.snapshots.map((moment, index) => ({ ...moment, label: labels[index] })), ...(peak ? [peak] : [])];
  moments.sort((a, b) => a.at - b.at);
  const peakIndex = peak ? moments.indexOf(peak) : -1;

  // A page has one flamegraph at a time, since zoom.js finds its parts by their IDs.
  const home = document.getElementById("flamegraph");
  const present = home?.querySelector("svg");
  const place = panel.appendChild(document.createElement("div"));

  const bands = document.getElementById("bands");
  const chart = bands?.closest("svg");
  const [left, scale, top, bottom] = ["left", "scale", "top", "bottom"].map((name) => Number(bands?.dataset[name]));
  const marker = chart && addShape(chart, "rect", { class: "chosen", y: top, height: bottom - top, display: "none" });
  /** @type {(index: number) => number} */
  const xOf = (index) => left + scale * Math.max(0, moments[index].at);

  // Where the choice began and where it ends, as indexes into `moments`.
  /** @type {[number, number] | null} */
  let chosen = null;

  /** @type {(first: number, second: number) => void} */
  const mark = (first, second) => {
    marker?.setAttribute("x", String(Math.min(xOf(first), xOf(second)) - 1));
    marker?.setAttribute("width", String(Math.abs(xOf(second) - xOf(first)) + 2));
    marker?.removeAttribute("display");
  };

  /** @type {(values: number[], format: (bytes: number) => string) => void} */
  const listSites = (values, format) => {
    const sites = timeline.sites.map((site) => ({ ...site, bytes: 0 }));
    timeline.rows.forEach(([, site], row) => { if (site !== null) sites[site].bytes += values[row]; });
    const largest = sites.filter((site) => site.bytes).sort((a, b) => Math.abs(b.bytes) - Math.abs(a.bytes));
    table.replaceChildren();
    for (const site of largest.slice(0, MAX_SITES).sort((a, b) => b.bytes - a.bytes)) {
      const row = table.insertRow();
      for (const text of [format(site.bytes), site.function, site.location?.split("/").slice(-3).join("/") ?? ""]) {
        row.insertCell().textContent = text;
      }
    }
  };

  /** @type {(first: number, second: number) => void} */
  const show = (first, second) => {
    const [from, to] = [moments[Math.min(first, second)], moments[Math.max(first, second)]];
    const isChange = from !== to;
    const values = to.bytes.map((bytes, row) => bytes - (isChange ? from.bytes[row] : 0));
    const format = (/** @type {number} */ bytes) => (isChange && bytes >= 0 ? "+" : "") + formatBytes(bytes);
    const total = format(values.reduce((sum, value) => sum + value, 0));
    chosen = [first, second];
    mark(first, second);
    heading.textContent = isChange ? `${total} from ${from.label} to ${to.label}` : `${total} at ${to.label}`;
    listSites(values, format);
    panel.hidden = false;
    if (!home || !present) return;
    home.hidden = true;
    present.remove();
    const title = isChange ? "What grew and what was released" : to === peak ? "The heap at its highest" : "The heap then";
    place.replaceChildren(drawMomentGraph(present, timeline, values, isChange, title));
  };

  const hide = () => {
    chosen = null;
    panel.hidden = true;
    marker?.setAttribute("display", "none");
    place.replaceChildren();
    if (!home || !present) return;
    home.append(present);
    home.hidden = false;
  };
  close.addEventListener("click", () => {
    hide();
    chart?.focus({ preventScroll: true });
  });

  const showPeak = document.querySelector("#peak button");
  showPeak?.removeAttribute("hidden");
  showPeak?.addEventListener("click", () => show(peakIndex, peakIndex));
  if (!chart || !moments.length) return;

  /** @type {(event: PointerEvent) => number} */
  const nearest = (event) => {
    const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM()?.inverse());
    return moments.reduce((best, _, index) => (Math.abs(xOf(index) - x) < Math.abs(xOf(best) - x) ? index : best), 0);
  };

  /** @type {{index: number, clientX: number} | null} */
  let press = null;
  // A hand that slips a little still clicks.
  /** @type {(event: PointerEvent) => [number, number] | null} */
  const dragged = (event) =>
    press && [press.index, Math.abs(event.clientX - press.clientX) < MIN_DRAG ? press.index : nearest(event)];

  chart.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const isOnPeak = event.target instanceof Element && event.target.closest("#peak-mark");
    press = { index: isOnPeak ? peakIndex : nearest(event), clientX: event.clientX };
    chart.setPointerCapture(event.pointerId);
  });
  chart.addEventListener("pointermove", (event) => {
    const range = dragged(event);
    if (range) mark(...range);
  });
  chart.addEventListener("pointerup", (event) => {
    const range = dragged(event);
    press = null;
    if (range) show(...range);
  });
  chart.addEventListener("pointercancel", () => {
    press = null;
    if (chosen) mark(...chosen);
    else hide();
  });
  chart.addEventListener("keydown", (event) => {
    if (event.key === "Escape") return hide();
    const last = moments.length - 1;
    const [anchor, end] = chosen ?? [last, event.shiftKey ? last : last + 1];
    const target = new Map([["ArrowLeft", end - 1], ["ArrowRight", end + 1], ["Home", 0], ["End", last]]).get(event.key);
    if (target === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const index = Math.max(0, Math.min(last, target));
    show(event.shiftKey ? anchor : index, index);
  });

  chart.classList.add("choosable");
  for (const [name, value] of Object.entries({ tabindex: "0", role: "application", "aria-describedby": "timeline-help" })) {
    chart.setAttribute(name, value);
  }
  document.getElementById("timeline-help")?.removeAttribute("hidden");
})();
