// The grid of ranks by calls. One canvas stays in view and draws what is scrolled under it, so the
// cost does not depend on the job's size. Text from the inputs only ever goes to fillText and textContent.
(async () => {
  const element = (id) => document.getElementById(id);
  const { lanes, columns, kinds, rows, cells: packed, focus, odd } = JSON.parse(element("data").textContent);
  const bytes = Uint8Array.from(atob(packed), (c) => c.charCodeAt(0));
  const cells = new Uint16Array(await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate-raw"))).arrayBuffer());

  // A cell is a kind of call, above a mark and a state. Worse states are higher.
  const STATE = 7, CITED = 8, KIND_SHIFT = 4, PENDING = 4, FAILED = 5, ABSENT = 7;
  const states = ["", "done", "retired, which gloo also says of a call that failed", "issued", "pending", "failed"];
  const looks = new Map(Object.entries({
    all_reduce: ["AR", 212], all_gather: ["AG", 160], reduce_scatter: ["RS", 268], all_to_all: ["A2A", 310], broadcast: ["BC", 95],
    reduce: ["RED", 235], gather: ["GA", 135], scatter: ["SC", 288], barrier: ["BAR", 200], send: ["→", 185], recv: ["←", 185],
  }));
  const look = kinds.map((kind) => looks.get(kind.op) ?? [kind.op.slice(0, 3), 20]);
  const glyphs = new Map(kinds.map((kind, i) => [kind.op, `${look[i][0]} ${kind.op}`]).filter(([op]) => op));
  element("glyphs").textContent = `${[...glyphs.values()].slice(0, 16).join(" · ")}.`;

  const viewport = element("viewport"), extent = element("extent"), canvas = element("grid"), pen = canvas.getContext("2d");
  const HEAD = 58, ROW = rows.length > 16 ? 18 : 26, WIDE = 40, THIN = 8, MARGIN = 12, FONT = "12px system-ui, sans-serif";
  const label = (row) => row.label + (row.note ? ` · ${row.note}` : "");
  pen.font = `bold ${FONT}`;
  const SIDE = Math.ceil(Math.min(viewport.clientWidth * 0.4, 24 + rows.reduce((most, row) => Math.max(most, pen.measureText(label(row)).width), 50)));
  let step = WIDE, chosen = null, hovered = null; // step is a column's width; the others are [row, column]

  const room = () => viewport.clientWidth - SIDE - MARGIN;
  const left = (column) => SIDE + column * step - viewport.scrollLeft;
  const top = (row) => HEAD + row * ROW - viewport.scrollTop;
  const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

  function draw() {
    const style = getComputedStyle(canvas), color = (name) => style.getPropertyValue(`--${name}`);
    const theme = Object.fromEntries(["paper", "ink", "faint", "rule", "well", "bad", "bad-well", "pending", "differs", "ended"].map((name) => [name, color(name)]));
    const width = viewport.clientWidth, height = viewport.clientHeight, scale = devicePixelRatio;
    Object.assign(canvas, { width: width * scale, height: height * scale });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    pen.scale(scale, scale);
    pen.textBaseline = "middle";

    // Columns thinner than two pixels are drawn in bundles, each as its worst cell.
    const bundle = Math.ceil(2 / step), first = Math.floor(viewport.scrollLeft / step / bundle) * bundle;
    const end = Math.min(columns.length, Math.ceil((viewport.scrollLeft + room() + MARGIN) / step));
    const firstRow = Math.floor(viewport.scrollTop / ROW), endRow = Math.min(rows.length, Math.ceil((viewport.scrollTop + height - HEAD) / ROW));
    for (let row = firstRow; row < endRow; row++) {
      const notable = [];
      for (let column = first; column < end; column += bundle) {
        const worst = cells.subarray(row * columns.length + column, row * columns.length + Math.min(column + bundle, end))
          .reduce((a, b) => ((b & STATE) > (a & STATE) ? b : a) & ~CITED | (a | b) & CITED);
        if ((worst & STATE) >= PENDING || worst & CITED) notable.push([worst, column]);
        else if (worst) drawCell(worst, left(column), top(row), step * bundle, theme);
      }
      // These stay visible at any zoom, with the calls that were made on top.
      for (const [cell, column] of notable.sort(([a], [b]) => ((b & STATE) === ABSENT) - ((a & STATE) === ABSENT))) {
        drawCell(cell, Math.round(Math.min(left(column), left(columns.length) - THIN)), top(row), Math.max(step, THIN), theme);
      }
    }
    for (let row = firstRow; odd && row < endRow; row++) {
      const cell = rows[row].culprit && cells[row * columns.length + focus];
      if (cell && (cell & STATE) !== ABSENT) drawCell(cell, Math.round(Math.min(left(focus), left(columns.length) - THIN)), top(row), Math.max(step, THIN), theme, true);
    }
    if (chosen) {
      pen.strokeStyle = "#2f81f7";
      pen.lineWidth = 2;
      pen.strokeRect(left(chosen[1]) - 1, top(chosen[0]), step + 2, ROW);
    }
    drawLabels(firstRow, endRow, height, theme);
    drawHeads(first, end, width, theme);
    element("range").textContent = `Columns ${Math.min(first + 1, end)} to ${end} of ${columns.length}.`;
  }

  function drawCell(cell, x, y, width, theme, differs = false) {
    const state = cell & STATE, [glyph, hue] = look[cell >> KIND_SHIFT], gap = width > 8 ? 1 : 0;
    const box = [x + gap, y + 1, width - 2 * gap + (gap ? 0 : 0.5), ROW - 2];
    const outline = (color, thickness, dashes) => {
      Object.assign(pen, { strokeStyle: color, lineWidth: thickness });
      pen.setLineDash(dashes);
      pen.strokeRect(box[0] + 1, box[1] + 1, box[2] - 2, box[3] - 2);
      pen.setLineDash([]);
    };
    if (state === ABSENT) return outline(theme.bad, 1.5, [4, 2]);
    pen.fillStyle = differs ? theme.differs : state === PENDING ? theme.pending : state === FAILED ? "#c62f3e" : `hsl(${hue} 50% ${theme.ended})`;
    pen.fillRect(...box);
    if (cell & CITED) outline(theme.ink, gap ? 2 : 1, []);
    if (width >= 26) {
      Object.assign(pen, { font: `${state >= PENDING ? "bold " : ""}11px system-ui, sans-serif`, textAlign: "center" });
      pen.fillStyle = differs || state === FAILED ? "#fff" : state === PENDING ? "#1c2430" : theme.ink;
      pen.fillText(glyph, x + width / 2, y + ROW / 2 + 1);
    }
  }

  function drawLabels(firstRow, endRow, height, theme) {
    pen.fillStyle = theme.well;
    pen.fillRect(0, 0, SIDE - 2, height);
    pen.textAlign = "left";
    for (let row = firstRow; row < endRow; row++) {
      const { culprit } = rows[row];
      if (culprit || row === chosen?.[0]) {
        pen.fillStyle = culprit ? theme["bad-well"] : theme.rule;
        pen.fillRect(0, top(row), SIDE - 2, ROW);
      }
      Object.assign(pen, { font: culprit ? `bold ${FONT}` : FONT, fillStyle: culprit ? theme.bad : theme.ink });
      pen.fillText(label(rows[row]), 10, top(row) + ROW / 2 + 1, SIDE - 16);
    }
  }

  // Wide columns each get their group and number; thin ones only now and then.
  function drawHeads(first, end, width, theme) {
    pen.fillStyle = theme.well;
    pen.fillRect(0, 0, width, HEAD - 1);
    pen.save();
    pen.beginPath();
    pen.rect(SIDE - 2, 0, width, HEAD);
    pen.clip();
    const every = step >= WIDE ? 1 : Math.ceil(80 / step), space = every * step - 4, anchor = Math.max(focus, 0) % every;
    pen.textAlign = "center";
    for (let column = first - (first % every) + anchor; column < end; column += every) {
      const [lane, transfer, seq] = columns[column], middle = left(column) + step / 2, fault = column === focus;
      const x = every > 1 ? clamp(middle, left(0) + 28, left(columns.length) - 28) : middle;
      Object.assign(pen, { font: `${fault ? "bold " : ""}10.5px system-ui, sans-serif`, fillStyle: fault ? theme.bad : theme.faint });
      if (fault) pen.fillText("fault", x, 11);
      pen.fillText(lanes[lane].replace(/^default_pg/, "default").slice(0, Math.max(space / 5, 7)), x, 27, space);
      pen.fillText(transfer ? "p2p" : `#${seq}`, x, 42, space);
      pen.fillRect(middle - 0.5, HEAD - 7, 1, 6);
    }
    pen.restore();
  }

  function describe() {
    const at = hovered ?? chosen;
    if (!at) return void (element("detail").textContent = "Point at a call, or click it, for details.");
    const row = rows[at[0]], [lane, transfer, seq] = columns[at[1]], cell = cells[at[0] * columns.length + at[1]], kind = kinds[cell >> KIND_SHIFT];
    const what = !cell ? "no call on record" : (cell & STATE) === ABSENT ? "not made, though others of the group made it" : `${kind.text}; ${states[cell & STATE]}`;
    const ranks = row.label.endsWith("…") ? `Ranks ${row.ranks.slice(0, 24).join(", ")}${row.ranks.length > 24 ? ", …" : ""}. ` : "";
    const example = kind.op && "example" in row ? `As on rank ${row.example}; the others may differ in size. ` : "";
    element("detail").textContent = `${row.label}, ${transfer ? "transfer" : `collective #${seq}`} in ${lanes[lane]}: ${what}\n${ranks}${example}${kind.site ? `Called from ${kind.site}` : ""}`;
  }

  // zoom gives columns a new width, and puts one of them at a share of the view's width.
  function zoom(width, column = (viewport.scrollLeft + room() / 2) / step, share = 0.5) {
    step = clamp(width, Math.min(room() / columns.length, WIDE), 2 * WIDE);
    Object.assign(extent.style, { width: `${Math.max(Math.floor(SIDE + columns.length * step + MARGIN), viewport.clientWidth)}px`, height: `${HEAD + rows.length * ROW + 2}px` });
    viewport.scrollLeft = column * step - share * room();
    draw();
  }

  function choose(row, column) {
    [chosen, hovered] = [[clamp(row, 0, rows.length - 1), clamp(column, 0, columns.length - 1)], null];
    viewport.scrollTop = clamp(viewport.scrollTop, HEAD + (chosen[0] + 1) * ROW - viewport.clientHeight, chosen[0] * ROW);
    viewport.scrollLeft = clamp(viewport.scrollLeft, (chosen[1] + 1) * step - room(), chosen[1] * step);
    describe();
    draw();
  }

  function cellAt(event) {
    const box = canvas.getBoundingClientRect(), x = event.clientX - box.left - SIDE, y = event.clientY - box.top - HEAD;
    const at = [Math.floor((y + viewport.scrollTop) / ROW), Math.floor((x + viewport.scrollLeft) / step)];
    return x >= 0 && y >= 0 && at[0] < rows.length && at[1] < columns.length ? at : null;
  }

  const home = focus >= 0 ? focus : columns.length - 1;
  function showFault() {
    zoom(Math.max(WIDE, Math.floor(room() / columns.length)), home, 0.75);
    if (focus >= 0) choose(0, focus);
  }

  viewport.addEventListener("scroll", draw);
  canvas.addEventListener("pointermove", (event) => { hovered = cellAt(event); describe(); });
  canvas.addEventListener("pointerleave", () => { hovered = null; describe(); });
  canvas.addEventListener("click", (event) => cellAt(event) && choose(...cellAt(event)));
  canvas.addEventListener("dblclick", (event) => cellAt(event) && zoom(WIDE, cellAt(event)[1]));
  viewport.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
    if (!move) return;
    event.preventDefault();
    choose((chosen?.[0] ?? 0) + move[0], (chosen?.[1] ?? home) + move[1]);
  });
  element("find").addEventListener("input", ({ target }) => {
    const row = rows.findIndex(({ ranks }) => ranks.includes(target.valueAsNumber));
    if (row >= 0) choose(row, chosen?.[1] ?? home);
    else if (target.value) element("detail").textContent = `There is no rank ${target.value}.`;
  });
  element("zoom-in").addEventListener("click", () => zoom(step * 2));
  element("zoom-out").addEventListener("click", () => zoom(step / 2));
  element("zoom-all").addEventListener("click", () => zoom(0));
  element("zoom-fault").addEventListener("click", showFault);
  addEventListener("resize", () => zoom(step));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  describe();
  showFault();
})();
