// A user's text reaches the page only as text nodes, and plotly only through `escaped`.
"use strict";

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "star"];
const GLYPHS = ["●", "■", "◆", "▲", "✚", "▼", "★"];
const GREY = "#b3b3b3";
const MARGIN = { l: 55, r: 10, t: 28, b: 45 };
const FORMULA = /^(?![-+]?\d+(\.\d*)?([eE][-+]?\d+)?$)\s*[-+=@]/;

function unpacked([type, text]) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new window[type](bytes.buffer);
}

const columns = data.columns;
for (const column of columns) {
  column.values = unpacked(column.values);
  column.spreads &&= unpacked(column.spreads);
}
const inGroup = (group) => columns.filter((column) => column.group === group);
const [doubt, oddness, number, time] = inGroup("Rows");
const rows = Array.from(number.values.keys());
const paths = data.paths && Array.from(unpacked(data.paths));
const state = { selected: [], pressed: new Set(), entries: [], row: null, drawing: false };
const chosen = (id) => columns[$(id).value];

// Text.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const escaped = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const counted = (count) => count.toLocaleString("en") + (count === 1 ? " row" : " rows");
const nameOf = (row) => data.names?.[row] || `row ${number.values[row]}`;
const stamp = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 19).replace("T", " ");

function shown(column, value) {
  if (Number.isNaN(value)) return "missing";
  if (column.levels) return column.levels[value];
  if (column.dates) return stamp(value).replace(" 00:00:00", "");
  const digits = column.spreads || column.group === "Rows" ? 3 : 4;
  return String(Math.abs(value) >= 1000 ? Math.round(value) : Number(value.toPrecision(digits)));
}

function described(row, some) {
  const place = data.names?.[row] ? ` (row ${number.values[row]})` : "";
  const lines = [...new Set([doubt, oddness, ...some])].filter(Boolean).map((column) =>
    element("div", {}, `${column.name}: ${shown(column, column.values[row])}`));
  return [element("strong", {}, nameOf(row)), place, ...lines];
}

// Colours, and the legend's entries.

function byLevel(column) {
  const groups = new Map();
  for (const row of rows) {
    const value = column.values[row];
    if (!groups.has(value)) groups.set(value, []);
    groups.get(value).push(row);
  }
  groups.delete(NaN);
  const commonest = [...groups.keys()].sort((a, b) => groups.get(b).length - groups.get(a).length);
  const entries = commonest.slice(0, data.mostLevels).sort((a, b) => a - b).map((value, k) => ({
    text: shown(column, value),
    rows: groups.get(value),
    tint: data.palette[k % data.palette.length],
    symbol: k % SYMBOLS.length,
  }));
  const rare = commonest.slice(data.mostLevels).flatMap((value) => groups.get(value));
  return { entries: [...entries, { text: "other", rows: rare, tint: GREY, symbol: 1 }], key: [] };
}

function byAmount(column, tints) {
  const { values } = column;
  const sorted = values.filter((value) => !Number.isNaN(value)).sort();
  const quantile = (share) => sorted[Math.round(share * (sorted.length - 1))];
  const trim = quantile(0.01) < quantile(0.99) ? 0.01 : 0;
  const low = quantile(trim);
  const high = quantile(1 - trim);
  for (const row of rows) {
    const share = Math.min(Math.max((values[row] - low) / (high - low || 1), 0), 1);
    tints[row] = data.ramp[Math.round(share * (data.ramp.length - 1))];
  }
  const ramp = element("span", { className: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${data.ramp})`;
  const tied = quantile(0.1) === quantile(0.9);
  const tail = (word, sign, edge) => {
    const strict = tied || edge === quantile(0.5) && edge !== quantile((1 + sign) / 2);
    const text = `${strict ? word : sign < 0 ? "up to" : "from"} ${shown(column, edge)}`;
    const beyond = (value) => sign * (value - edge) > 0 || (!strict && value === edge);
    return { text, rows: rows.filter((row) => beyond(values[row])) };
  };
  if (!sorted.length) return { entries: [], key: [] };
  const entries = [tail("below", -1, quantile(0.1)), tail("above", 1, quantile(0.9))];
  return { entries, key: [shown(column, low), ramp, shown(column, high)] };
}

function painted(column) {
  const tints = rows.map(() => data.palette[0]);
  const symbols = rows.map(() => SYMBOLS[0]);
  const { entries, key } = column.levels ? byLevel(column) : byAmount(column, tints);
  const gaps = rows.filter((row) => Number.isNaN(column.values[row]));
  entries.push({ text: "missing", rows: gaps, tint: GREY, symbol: 4 });
  state.entries = entries.filter((entry) => entry.rows.length);
  state.pressed.clear();
  for (const entry of state.entries) {
    const count = element("small", {}, ` (${entry.rows.length.toLocaleString("en")})`);
    entry.button = element("button", { ariaPressed: "false" }, element("bdi", {}, entry.text), count);
    entry.button.onclick = () => press(entry);
    if (!entry.tint) continue;
    const mark = element("span", { className: "mark", ariaHidden: "true" }, GLYPHS[entry.symbol]);
    mark.style.color = entry.tint;
    entry.button.prepend(mark);
    for (const row of entry.rows) {
      tints[row] = entry.tint;
      symbols[row] = SYMBOLS[entry.symbol];
    }
  }
  $("legend").replaceChildren(...key, ...state.entries.map((entry) => entry.button));
  return { color: tints, symbol: symbols };
}

// The plots.

const CONFIG = {
  responsive: true,
  displaylogo: false,
  displayModeBar: true,
  modeBarButtons: [["lasso2d", "select2d", "zoom2d", "pan2d", "autoScale2d"]],
};
const TRACE = rows.length > 2500 ? "scattergl" : "scatter";
const coordinate = (column, value) => (column.dates ? 1000 * value : value);
const along = (column, order) => order.map((row) => coordinate(column, column.values[row]));

function axis(column) {
  const type = column.dates ? "date" : "linear";
  const ruled = column.group !== "Map";
  const title = { text: escaped(column.name) };
  return { title, type, zeroline: false, showgrid: ruled, showticklabels: ruled, showline: true, mirror: true, linecolor: GREY };
}

async function draw() {
  // A lasso's outline goes first, and the rows stay: plotly would select by it again on new axes.
  state.drawing = true;
  if ($("plot").layout?.selections?.length) await Plotly.relayout("plot", { selections: [] });
  const x = chosen("x");
  const y = chosen("y");
  const size = Math.min(Math.max(220 / Math.sqrt(rows.length), 3), 9);
  const points = {
    type: TRACE, mode: "markers", x: along(x, rows), y: along(y, rows), hoverinfo: "none",
    marker: { ...state.marker, size, opacity: 0.85 },
    unselected: { marker: { opacity: 0.25 } },
    selectedpoints: state.selected.length ? state.selected : null,
  };
  const joined = $("paths")?.checked ? paths : [];
  const line = { color: GREY, width: 1 };
  const lines = { type: TRACE, mode: "lines", x: along(x, joined), y: along(y, joined), hoverinfo: "skip", line };
  const layout = {
    xaxis: axis(x), yaxis: axis(y), margin: { ...MARGIN, autoexpand: false }, showlegend: false,
    dragmode: $("plot").layout?.dragmode ?? "lasso", hovermode: "closest",
    uirevision: `${$("x").value} ${$("y").value}`, selectionrevision: Math.random(),
  };
  $("about-map").hidden = x.group !== "Map";
  await Plotly.react("plot", [lines, points], layout, CONFIG);
  state.drawing = false;
  ring(state.row);
}

function drawTrajectories() {
  const leading = columns.filter((column) => column.spreads && column.name[0] === "z").slice(0, 3);
  const traces = leading.map((column, k) => ({
    type: TRACE, mode: "lines", name: column.name, x: along(time, paths), y: along(column, paths),
    line: { color: data.palette[k], width: 1.5, dash: ["solid", "dash", "dot"][k] },
  }));
  const layout = { xaxis: axis(time), margin: MARGIN, showlegend: true, legend: { orientation: "h", y: 1.12 } };
  Plotly.newPlot("trajectories", traces, layout, { ...CONFIG, modeBarButtons: [["zoom2d", "autoScale2d"]] });
}

// Puts the ring round a row, and returns its place as shares of the plot's width and height.
function ring(row) {
  $("ring").hidden = row === null;
  if (row === null) return null;
  const [across, up] = ["x", "y"].map((id) => {
    const column = chosen(id);
    const moment = (end) => Date.parse(end.replace(" ", "T") + (end.includes(":") ? "Z" : ""));
    const [low, high] = $("plot").layout[`${id}axis`].range.map(column.dates ? moment : Number);
    const place = (coordinate(column, column.values[row]) - low) / (high - low);
    return { place, size: (4 * (column.spreads?.[row] ?? 0)) / (high - low) };
  });
  $("ring").hidden = Number.isNaN(across.place + up.place);
  const shares = { left: across.place, top: 1 - up.place, width: across.size, height: up.size };
  for (const side in shares) $("ring").style[side] = `${100 * shares[side]}%`;
  return shares;
}

function hover(row) {
  const { left, top } = ring(row);
  const label = inGroup("Metadata").find((column) => column.name === data.colour);
  $("tip").replaceChildren(...described(row, [chosen("colour"), label, time]));
  const beside = (share) => `${100 * share + 5}%`;
  Object.assign($("tip").style, {
    left: left < 0.5 ? beside(left + 0.04) : "", right: left < 0.5 ? "" : beside(1 - left),
    top: top < 0.5 ? beside(top) : "", bottom: top < 0.5 ? "" : beside(1 - top),
  });
  $("tip").hidden = false;
}

function read(row) {
  state.row = row;
  ring(row);
  const close = element("button", { onclick: () => read(null) }, "Close");
  const picture = data.shape?.length === 2 && row !== null ? [image(means([row]), "")] : [];
  const lines = row === null ? [] : [...described(row, inGroup("Metadata")), ...picture, close];
  $("row").replaceChildren(...lines);
}

// Selections.

// Count, mean and sum of squares, of the rows outside a selection and of those in it.
function moments(values, inside) {
  const groups = [0, 1].map(() => ({ count: 0, mean: 0, squares: 0 }));
  for (let row = 0; row < values.length; row++) {
    if (Number.isNaN(values[row])) continue;
    const group = groups[inside[row]];
    const step = values[row] - group.mean;
    group.mean += step / ++group.count;
    group.squares += step * (values[row] - group.mean);
  }
  return groups;
}

function cohen(values, inside) {
  const [rest, own] = moments(values, inside);
  const spread = Math.sqrt((rest.squares + own.squares) / (rest.count + own.count - 2));
  return { rest: rest.mean, own: own.mean, d: rest.count && own.count ? (own.mean - rest.mean) / spread : NaN };
}

// A column of levels is known by the level whose share rises most. In the metadata a blank is
// an answer too, as in a column of comments.
function effect(column, inside) {
  if (!column.levels) return { name: column.name, ...cohen(column.values, inside), show: (mean) => shown(column, mean) };
  const counts = [0, 1].map(() => column.levels.map(() => 0));
  column.values.forEach((code, row) => Number.isNaN(code) || counts[inside[row]][code]++);
  const blank = column.group === "Metadata" ? 0 : NaN;
  const marked = (level) => column.values.map((code) => (Number.isNaN(code) ? blank : code === level));
  const [rest, own] = moments(marked(0), inside).map((group) => group.count);
  const gains = column.levels.map((_, code) => counts[1][code] / own - counts[0][code] / rest);
  const best = gains.indexOf(Math.max(...gains));
  const show = (share) => `${Math.round(100 * share)}%`;
  return { name: `${column.name} = ${column.levels[best]}`, ...cohen(marked(best), inside), show };
}

function effects(group, inside, most) {
  const tested = inGroup(group).filter((column) => !(column.levels?.length > data.mostLevels));
  const found = tested.map((column) => effect(column, inside)).filter(({ d }) => d);
  found.sort((a, b) => Math.abs(b.d) - Math.abs(a.d) || 0);
  const lines = found.slice(0, most).map(({ name, own, rest, d, show }) => {
    const bar = element("span", { className: d > 0 ? "up" : "down" });
    bar.style.width = `${Math.min(Math.abs(d) / 3, 1) * 100}%`;
    const size = Math.abs(d) < 1000 ? (d > 0 ? "+" : "−") + Math.abs(d).toFixed(2) : "total";
    const cells = [show(own), show(rest), size].map((text) => element("td", {}, text));
    return element("tr", {}, element("th", { scope: "row" }, name), ...cells, element("td", { className: "bar" }, bar));
  });
  const heads = ["Column", "These", "Rest", "Effect"].map((text) => element("th", { scope: "col" }, text));
  const some = found.length > most ? `: the ${most} of ${tested.length.toLocaleString("en")} columns that differ most` : "";
  const caption = element("caption", {}, `In the ${group.toLowerCase()}${some}`);
  return lines.length ? element("table", {}, caption, element("tr", {}, ...heads), ...lines) : "";
}

function means(some) {
  return inGroup("Table").map(({ values }) => {
    const seen = some.filter((row) => !Number.isNaN(values[row]));
    return seen.reduce((sum, row) => sum + values[row], 0) / seen.length;
  });
}

function image(pixels, caption) {
  const [height, width] = data.shape;
  const canvas = element("canvas", { width, height, role: "img", ariaLabel: caption || "The row" });
  const context = canvas.getContext("2d");
  const low = Math.min(...pixels.filter(Number.isFinite));
  const high = Math.max(...pixels.filter(Number.isFinite));
  pixels.forEach((pixel, j) => {
    context.globalAlpha = (pixel - low) / (high - low) || 0;
    context.fillRect(j % width, Math.floor(j / width), 1, 1);
  });
  return element("figure", {}, canvas, element("figcaption", {}, caption));
}

function select(some, pressed = []) {
  state.selected = some;
  state.pressed = new Set(pressed);
  for (const entry of state.entries) entry.button.ariaPressed = state.pressed.has(entry);
  const inside = new Uint8Array(rows.length);
  for (const row of some) inside[row] = 1;
  $("count").textContent = some.length ? `${counted(some.length)} against the other ${(rows.length - some.length).toLocaleString("en")}` : "What sets a group apart?";
  $("hint").hidden = some.length > 0;
  $("selection").hidden = !some.length;
  if (!some.length) return;
  $("effects").replaceChildren(effects("Table", inside, 12), effects("Metadata", inside, 4));
  if (data.shape?.length !== 2) return;
  const rest = rows.filter((row) => !inside[row]);
  $("profile").replaceChildren(image(means(some), "Their mean"), image(means(rest), "The rest"));
}

function press(entry) {
  if (!state.pressed.delete(entry)) state.pressed.add(entry);
  select([...new Set([...state.pressed].flatMap((one) => one.rows))], state.pressed);
  requestAnimationFrame(() => setTimeout(draw)); // The answer first: many points take longer.
}

function download() {
  const field = (text) => `"${(FORMULA.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
  const lines = state.selected
    .toSorted((a, b) => number.values[a] - number.values[b])
    .map((row) => number.values[row] + (data.names ? `,${field(data.names[row])}` : ""));
  const text = `\ufeff${[data.names ? "row,name" : "row", ...lines].join("\n")}\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: "selection.csv" }).click();
}

// Names, and the text of the metadata. An exact name comes first.
function search() {
  const wanted = $("search").value.trim().toLowerCase();
  const holds = (text) => text.toLowerCase().includes(wanted);
  const texts = inGroup("Metadata").filter((column) => column.levels);
  const hits = texts.map((column) => column.levels.map(holds));
  const exact = (row) => [nameOf(row).toLowerCase(), `row ${number.values[row]}`, `${data.names ? "" : number.values[row]}`].includes(wanted);
  const partly = (row) => holds(nameOf(row)) || texts.some((column, k) => hits[k][column.values[row]]);
  const found = wanted ? [...new Set([...rows.filter(exact), ...rows.filter(partly)])] : [];
  const buttons = found.slice(0, 8).map((row) => element("button", { onclick: () => read(row) }, nameOf(row)));
  const all = element("button", { onclick: () => (select(found), draw()) }, `Select all ${counted(found.length)}`);
  const none = wanted ? ["No row on this page matches."] : [];
  $("matches").replaceChildren(...buttons, ...(found.length ? [all] : none));
  read(found[0] ?? null);
}

// The controls.

function offer(id, fits, first) {
  for (const group of new Set(columns.filter(fits).map((column) => column.group))) {
    const options = columns.flatMap((column, k) => (column.group === group && fits(column) ? new Option(column.name, k) : []));
    $(id).append(element("optgroup", { label: group }, ...options));
  }
  $(id).value = columns.indexOf(first);
}

function colourBy(column) {
  $("colour").value = columns.indexOf(column);
  state.marker = painted(column);
  return draw();
}

// The map's two axes go together, and with no other.
function turn(id, other) {
  const own = chosen(id);
  const [first, second] = inGroup(own.spreads ? own.group : "Factors").concat(doubt, oddness);
  if ((own.group === "Map") !== (chosen(other).group === "Map") || own === chosen(other)) {
    $(other).value = columns.indexOf(own === first ? second : first);
  }
  draw();
}

const named = (name, among) => among.find((column) => column.name === name);
const colour = named(data.colour, [...inGroup("Metadata"), ...inGroup("Table"), ...columns]) ?? doubt;
offer("x", (column) => !column.levels, named(data.axes[0], columns));
offer("y", (column) => !column.levels, named(data.axes[1], columns));
offer("colour", (column) => column.group !== "Map", colour);
$("lens").style.inset = `${MARGIN.t}px ${MARGIN.r}px ${MARGIN.b}px ${MARGIN.l}px`;
$("x").onchange = () => turn("x", "y");
$("y").onchange = () => turn("y", "x");
$("colour").onchange = () => colourBy(chosen("colour"));
$("search").oninput = search;
$("download").onclick = download;
$("clear").onclick = () => (select([]), draw(), $("legend").querySelector("button")?.focus());
for (const button of document.querySelectorAll("[data-factor], [data-row]")) {
  button.onclick = () => {
    const { factor, row } = button.dataset;
    factor ? colourBy(inGroup("Factors")[factor]) : read(Number(row));
    $(factor ? "colour" : "search").focus({ preventScroll: true });
    $("explore").scrollIntoView();
  };
}
if (paths) {
  $("paths").onchange = draw;
  drawTrajectories();
}
select([]);
colourBy(colour).then(() => {
  const plot = $("plot");
  const rowsOf = (event) => event.points.filter((point) => point.curveNumber === 1).map((point) => point.pointIndex);
  plot.on("plotly_hover", (event) => hover(rowsOf(event)[0]));
  plot.on("plotly_unhover", () => (($("tip").hidden = true), ring(state.row)));
  plot.on("plotly_click", (event) => read(rowsOf(event)[0]));
  plot.on("plotly_selected", (event) => event && !state.drawing && select(rowsOf(event)));
  plot.on("plotly_deselect", () => state.drawing || select([]));
  plot.on("plotly_relayout", () => ring(state.row));
  document.body.dataset.ready = "";
});
