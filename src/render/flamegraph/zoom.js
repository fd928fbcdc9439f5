// Zoom and search for the flamegraph. Click or Enter zooms or opens a fold, arrows move, / searches, Escape resets.
(() => {
  const WIDTH = 1200, MARGIN = 10, CHARACTER_WIDTH = 6.7, ROW_HEIGHT = 18, TOLERANCE = 0.002;
  const SVG = "http://www.w3.org/2000/svg";
  const container = document.getElementById("frames");
  const details = document.getElementById("details");
  const graph = container?.closest("svg");
  if (!container || !details || !graph) return;
  // The report page draws a graph for each chosen moment, and leaves its labels to this.
  const isDrawnByPage = graph.hasAttribute("data-unlabelled");

  /**
   * `y` is where it is now, and `closedY` where it is while every fold is closed. A fold has `members`, which
   * are hidden until it is opened. Then they are shown and the fold is hidden.
   * @typedef {{group: SVGElement, rect: Element, title: string, name: string, value: string, x: number,
   *   y: number, closedY: number, width: number, members: Frame[], isHidden: boolean}} Frame
   */
  /** @type {Frame[]} */
  const frames = Array.from(container.children, (group) => {
    const [titleNode, rect] = Array.from(group.children);
    const title = titleNode.textContent || "";
    const open = title.lastIndexOf(" (");
    const [x, y, width] = ["x", "y", "width"].map((name) => Number(rect.getAttribute(name)));
    const [name, value] = [title.slice(0, open), title.slice(open + 2, title.lastIndexOf(", "))];
    const isHidden = group.classList.contains("folded");
    return { group: /** @type {SVGElement} */ (group), rect, title, name, value, x, y, closedY: y, width, members: [], isHidden };
  });
  frames.reduce((fold, frame) => {
    if (frame.isHidden) fold.members.push(frame);
    return frame.isHidden ? fold : frame;
  });
  const sort = () => frames.sort((a, b) => a.y - b.y || a.x - b.x);
  sort();
  const closedHeight = graph.viewBox.baseVal.height;
  const whole = { x: MARGIN, width: WIDTH - 2 * MARGIN };
  /** @type {{x: number, y: number, width: number}} */
  let zoomed = { ...whole, y: 0 };

  /** @type {(outer: {x: number, width: number}, inner: {x: number, width: number}) => boolean} */
  const holds = (outer, inner) =>
    inner.x >= outer.x - TOLERANCE && outer.x + outer.width + TOLERANCE >= inner.x + inner.width;

  /** @type {(frame: Frame, x: number, width: number) => void} */
  const place = (frame, x, width) => {
    frame.rect.setAttribute("x", String(x));
    frame.rect.setAttribute("y", String(frame.y));
    frame.rect.setAttribute("width", String(width));
    const columns = Math.floor((width - 6) / CHARACTER_WIDTH);
    const label = frame.group.children[2] || frame.group.appendChild(document.createElementNS(SVG, "text"));
    label.setAttribute("x", String(x + 3));
    label.setAttribute("y", String(frame.y + 12));
    const shorter = frame.members.length ? [`[+] ${frame.members.length} frames`, "[+]"] : [];
    const fitting = [`${frame.name} ${frame.value}`, frame.name, ...shorter].find((text) => columns >= text.length);
    label.textContent = fitting || (columns >= 4 ? "…" + frame.name.slice(1 - columns) : "");
  };

  /** @type {(target: {x: number, y: number, width: number}) => void} */
  const zoom = (target) => {
    if (target.width === 0) return;
    zoomed = target;
    const scale = whole.width / target.width;
    for (const frame of frames) {
      const isCaller = target.y > frame.y && holds(frame, target);
      const isShown = !frame.isHidden && (isCaller || (frame.y >= target.y && holds(target, frame)));
      frame.group.setAttribute("display", isShown ? "inline" : "none");
      if (isShown && isCaller) place(frame, MARGIN, whole.width);
      else if (isShown) place(frame, MARGIN + (frame.x - target.x) * scale, frame.width * scale);
    }
  };

  /** Resizes the graph and draws it again. Call it after rows have moved. */
  const redraw = () => {
    const height = Math.max(closedHeight, sort()[frames.length - 1].y + 2 * ROW_HEIGHT);
    graph.setAttribute("viewBox", `0 0 ${WIDTH} ${height}`);
    graph.style.setProperty("--height", `${(100 * height) / WIDTH}vw`);
    graph.querySelector(".paper")?.setAttribute("height", String(height));
    zoom(zoomed);
  };

  /** @type {(fold: Frame) => void} */
  const open = (fold) => {
    for (const frame of frames) {
      if (frame.y > fold.y && holds(fold, frame)) frame.y += (fold.members.length - 1) * ROW_HEIGHT;
    }
    fold.members.forEach((member, index) => Object.assign(member, { y: fold.y + index * ROW_HEIGHT, isHidden: false }));
    fold.isHidden = true;
    redraw();
    fold.members[0].group.focus({ preventScroll: true });
  };

  /** @type {(frame: Frame) => void} */
  const choose = (frame) => (frame.members.length ? open(frame) : zoom(frame));

  /** @type {(text: string) => void} */
  const search = (text) => {
    /** @type {(frame: Frame) => boolean} */
    const isMatch = (frame) =>
      frame.members.length ? frame.members.some(isMatch) : frame.name.toLowerCase().includes(text.toLowerCase());
    const matches = frames.filter((frame) => frame.group.classList.toggle("match", text !== "" && isMatch(frame)));
    let end = 0, covered = 0;
    for (const frame of matches.sort((a, b) => a.x - b.x)) {
      covered += Math.max(0, frame.x + frame.width - Math.max(end, frame.x));
      end = Math.max(end, frame.x + frame.width);
    }
    details.textContent = text && `"${text}" is in ${((100 * covered) / whole.width).toFixed(1)}% of what is drawn`;
  };
  const ask = () => search(prompt("Highlight functions whose name holds:") || "");
  const reset = () => {
    for (const frame of frames) Object.assign(frame, { y: frame.closedY, isHidden: frame.group.classList.contains("folded") });
    zoomed = { ...whole, y: 0 };
    redraw();
    search("");
  };

  /** @type {(frame: Frame, key: string) => Frame | undefined} */
  const neighbour = (frame, key) => {
    const shown = frames.filter((other) => other.group.getAttribute("display") !== "none");
    const row = shown.filter((other) => other.y === frame.y);
    if (key === "ArrowLeft") return row[row.indexOf(frame) - 1];
    if (key === "ArrowRight") return row[row.indexOf(frame) + 1];
    if (key === "ArrowDown") return shown.find((other) => other.y > frame.y && holds(frame, other));
    if (key === "ArrowUp") return shown.filter((other) => frame.y > other.y && holds(other, frame)).pop();
    return undefined;
  };

  for (const frame of frames) {
    const describe = () => { details.textContent = frame.title; };
    frame.group.setAttribute("tabindex", frame === frames[0] ? "0" : "-1");
    frame.group.addEventListener("mouseover", describe);
    frame.group.addEventListener("focus", describe);
    frame.group.addEventListener("click", () => choose(frame));
    frame.group.addEventListener("keydown", (event) => {
      if (event.key === "Enter") choose(frame);
      if (event.key.startsWith("Arrow")) event.preventDefault();
      neighbour(frame, event.key)?.group.focus();
    });
  }
  document.addEventListener("keydown", function onKey(event) {
    if (isDrawnByPage && !graph.isConnected) document.removeEventListener("keydown", onKey);
    if (event.target instanceof HTMLInputElement || !graph.isConnected) return;
    if (event.key === "Escape") reset();
    if (event.key === "/") { event.preventDefault(); ask(); }
  });

  /** @type {[string, number, () => void][]} */
  const buttons = [["Search (/)", 1020, ask], ["Reset (Esc)", 1100, reset]];
  for (const [text, x, action] of buttons) {
    const button = document.createElementNS(SVG, "text");
    for (const [name, value] of Object.entries({ class: "button", x, y: 24 })) button.setAttribute(name, String(value));
    button.textContent = text;
    button.addEventListener("click", action);
    container.before(button);
  }
  if (isDrawnByPage) redraw();
})();
