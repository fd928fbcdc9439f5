// Draws a flamegraph of the timeline's rows, in the markup of flamegraph/svg.rs, so that zoom.js can take it over.

/**
 * @typedef {{at: number, bytes: number[]}} Moment
 * @typedef {{sites: {function: string, location: string | null}[], functions: [string, string][],
 *   frames: [number | null, number][], rows: [number, number | null][], snapshots: Moment[],
 *   peak: {heap: Moment} | null, interval: number}} Timeline
 */

// As units.rs does.
/** @type {(bytes: number) => string} */
const formatBytes = (bytes) => {
  if (Math.abs(bytes) < 1024) return `${bytes} B`;
  const power = [1023.95 * 2 ** 10, 1023.95 * 2 ** 20, 1023.995 * 2 ** 30, Infinity].findIndex((end) => Math.abs(bytes) < end);
  return `${(bytes / 1024 ** (power + 1)).toFixed(power < 2 ? 1 : 2)} ${"KMGT"[power]}iB`;
};

/** @type {(parent: Element, tag: string, attributes: Record<string, string | number>) => Element} */
const addShape = (parent, tag, attributes) => {
  const shape = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, String(value));
  return shape;
};

/**
 * `values` has one for each row. `model` is a flamegraph that lends its style, legend and script.
 * @type {(model: Element, timeline: Timeline, values: number[], isChange: boolean, title: string) => Element}
 */
const drawMomentGraph = (model, timeline, values, isChange, title) => {
  const WIDTH = 1200, MARGIN = 10, ROW_HEIGHT = 18, TOP = 84, MIN_SHARE = 1 / 4000, MIN_RUN = 3;
  /** @typedef {{name: string, origin: string, width: number, children: Block[]}} Block */
  const total = values.reduce((sum, value) => sum + Math.abs(value), 0);

  // Growth and release have a root each, so that they cannot cancel.
  /** @type {(sign: number, name: string) => Block} */
  const tree = (sign, name) => {
    /** @type {Block} */
    const root = { name, origin: isChange ? "application" : "unnamed", width: 0, children: [] };
    /** @type {Block[]} */
    const blocks = timeline.frames.map(([, id]) => ({ name: timeline.functions[id][0], origin: timeline.functions[id][1], width: 0, children: [] }));
    timeline.rows.forEach(([frame], row) => { blocks[frame].width += Math.max(0, sign * values[row]); });
    for (let frame = blocks.length - 1; frame >= 0; frame--) {
      const caller = timeline.frames[frame][0], parent = caller === null ? root : blocks[caller];
      parent.width += blocks[frame].width;
      if (blocks[frame].width > 0) parent.children.push(blocks[frame]);
    }
    return root;
  };

  const graph = /** @type {Element} */ (model.cloneNode(false));
  const parts = Array.from(model.querySelectorAll(":scope > :is(style, rect, .heading, .quiet)"), (part) => /** @type {Element} */ (part.cloneNode(true)));
  graph.append(...parts);
  const [heading, summary, ...labels] = parts.filter((part) => part.matches("text"));
  const net = values.reduce((sum, value) => sum + value, 0);
  heading.textContent = title;
  summary.textContent = `${isChange ? `Net ${net < 0 ? "" : "+"}` : ""}${formatBytes(net)} of inuse_space`;
  if (timeline.interval > 1) summary.textContent += `, estimated from one sample every ${formatBytes(timeline.interval)}`;
  const details = labels.pop();
  details?.setAttribute("y", String(TOP - 10));
  details?.replaceChildren(" ");
  if (isChange) {
    labels.forEach((label, index) => {
      label.textContent = ["grew", "in libraries", "released", "in libraries"][index];
      label.previousElementSibling?.setAttribute("class", ["grew", "grew faint", "shrank", "shrank faint"][index]);
    });
  }

  const container = addShape(graph, "g", { id: "frames" });
  /** @type {(block: Block, start: number, row: number, sign: number, attributes?: Record<string, string>) => void} */
  const draw = ({ name, origin, width }, start, row, sign, attributes = {}) => {
    const [group, share] = [addShape(container, "g", attributes), total ? width / total : 1];
    const value = `${isChange ? (sign > 0 ? "+" : "-") : ""}${formatBytes(width)}`;
    addShape(group, "title", {}).textContent = `${name} (${value}, ${(100 * share).toFixed(2)}%)`;
    const isOwn = origin === "application";
    const colour = isChange ? `${sign > 0 ? "grew" : "shrank"}${isOwn ? "" : " faint"}` : isOwn ? "own" : origin;
    const x = MARGIN + (start / (total || 1)) * (WIDTH - 2 * MARGIN);
    addShape(group, "rect", { class: colour, x, y: TOP + row * ROW_HEIGHT, width: share * (WIDTH - 2 * MARGIN), height: 17 });
  };

  // The run of library frames that begins with `first`, as fold.rs finds it.
  /** @type {(first: Block, parent: Block) => Block[]} */
  const runOf = (first, parent) => {
    const run = [];
    const isLibrary = (/** @type {Block} */ block) => ["standard", "dependency"].includes(block.origin);
    for (let block = first; isLibrary(block) && block.children.length; block = block.children[0]) {
      run.push(block);
      if (block.children[0].width !== block.width) break;
    }
    const followsOwn = parent.origin === "application" && !roots.includes(parent);
    return run.length >= MIN_RUN && !followsOwn ? run : [];
  };

  const roots = [tree(1, isChange ? "grew" : "all"), tree(-1, "released")];
  roots.forEach((root, side) => {
    const [sign, left] = side ? [-1, roots[0].width] : [1, 0];
    if (side && !root.width) return;
    draw(root, left, 0, sign);
    // A list that grows, since a stack may be deeper than the browser's.
    const pending = [{ parent: root, start: left, row: 1 }];
    for (let { parent, start, row } of pending) {
      const thin = parent.children.filter((block) => block.width < total * MIN_SHARE);
      const wide = parent.children.filter((block) => block.width >= total * MIN_SHARE);
      for (const block of wide.sort((a, b) => (a.name < b.name ? -1 : 1))) {
        const run = runOf(block, parent);
        if (run.length) draw({ ...block, name: `[+] ${run.length} frames` }, start, row, sign, { class: "fold" });
        else draw(block, start, row, sign);
        for (const member of run) draw(member, start, row, sign, { class: "folded", display: "none" });
        pending.push({ parent: run.pop() ?? block, start, row: row + 1 });
        start += block.width;
      }
      const width = thin.reduce((sum, block) => sum + block.width, 0);
      if (width) draw({ name: `[${thin.length} smaller]`, origin: "unnamed", width, children: [] }, start, row, sign);
    }
  });

  // zoom.js sets the height and the labels.
  graph.setAttribute("viewBox", `0 0 ${WIDTH} ${TOP}`);
  graph.setAttribute("data-total", String(net));
  graph.setAttribute("data-unlabelled", "");
  addShape(graph, "script", {}).textContent = model.querySelector("script")?.textContent ?? "";
  return graph;
};
