// Step 3: every head's attention in small, and the chosen one in large.

const SMALLEST_FONT = 12; // pixels. Where labels this size do not fit every row, some rows go without.
const SHADES = 40;

/** (tokens × tokens) weights, row by row. */
function weightsOf(layer, head) {
  const { shape: [, heads, count], values } = state.pass.attention;
  const start = (state.model.attending.indexOf(layer) * heads + head) * count * count;
  return values.subarray(start, start + count * count);
}

/** The grid stays from prompt to prompt, because canvases are slow to make. */
function layOutHeads() {
  const { model: { attending, heads }, say } = state;
  const layout = [attending, heads, say.head].join();
  if (byId("heads").dataset.layout === layout) return;
  byId("heads").dataset.layout = layout;
  const thumbnail = (layer, head) => html("label", {},
    radio("head", `${layer}-${head}`, false, say.layerAndHead(layer + 1, head + 1), () => choose({ layer, head })),
    html("canvas"));
  const size = Math.min(26 / heads, Math.max(22 / attending.length, 1.7), 4.5);
  dress(byId("heads"), { css: { "--heads": heads, "--size": `minmax(1.2rem, ${size}rem)` } }, []);
  fill("heads",
    [say.head, ...range(heads).map((head) => head + 1)].map((name) => html("span", { class: "top" }, name)),
    attending.map((layer) => [html("span", {}, say.layer(layer + 1)), range(heads).map((head) => thumbnail(layer, head))]));
}

function drawHeads() {
  if (!state.pass.attention) return;
  const [, heads, count] = state.pass.attention.shape;
  layOutHeads();
  const canvases = byId("heads").querySelectorAll("canvas");
  const room = roomIn(canvases[0]);
  canvases.forEach((canvas, index) =>
    paint(canvas, count, weightsOf(state.model.attending[Math.floor(index / heads)], index % heads).map(strength), room));
}

function drawAttention() {
  if (!state.pass.attention) return;
  const { pass: { tokens }, model, position, layer, head, say } = state;
  const weights = { shape: [tokens.length, tokens.length], values: weightsOf(layer, head) };
  const row = rowOf(weights, position);
  byId(`head-${layer}-${head}`).checked = true;
  drawHeat(labelsOf(tokens), weights);

  fill("heads-caption", present([
    model.attending.length < model.depth && say.otherMixers(model.depth - model.attending.length),
    (model.kv_heads ?? model.heads) < model.heads && say.sharedKeys(model.heads, model.kv_heads),
  ]).join(" "));
  fill("reading-caption", say.reading(say.layerAndHead(layer + 1, head + 1), tokens[position].label));
  fill("reading", tokens.map(({ label }, at) =>
    html("label", { class: at > position ? "chip future" : "chip tinted", css: tint(row[at]) },
      radio("reader", at, at === position, label, () => follow(at)),
      tokenName(label),
      html("small", {}, row[at] < 0.0095 && row[at] >= 0.0005 ? `${(100 * row[at]).toFixed(1)}%` : `${Math.round(100 * row[at])}%`))));
  explainSigns("attention", labelsOf(tokens));
}

/** In pixels, so that text keeps its size: the labels' font, their margins, and the side of a cell. */
function measureHeat(labels) {
  const rem = parseFloat(styles["font-size"]);
  const width = byId("heat").parentElement.clientWidth;
  const font = Math.max(Math.min(0.5 * width / labels.length, 0.95 * rem), SMALLEST_FONT);
  const names = labels.map((label) => fitted(label, font, Math.min(9 * font, 0.3 * width)));
  const longest = Math.max(...names.map((name) => name.width));
  const left = longest + 12;
  // Slanted labels read more easily, but need room between them and at the right.
  const overhang = 0.71 * Math.max(...names.slice(-4).map((name) => name.width)) + 4;
  const slants = (width - left - overhang) / labels.length >= 1.7 * font;
  const side = Math.min(width - left - (slants ? overhang : font), 24 * rem);
  return { width, font, names, left, slants, side, top: (slants ? 0.71 * (longest + font) : longest) + 14 };
}

function drawHeat(labels, weights) {
  const { width, font, names, left, slants, side, top } = measureHeat(labels);
  const { position, say } = state;
  const count = labels.length;
  const cell = side / count;
  const middle = (at) => (at + 0.5) * cell;
  const text = (words, settings) => svg("text", { "dominant-baseline": "central", ...settings }, words);
  const every = Math.ceil(font / cell);
  const isLabelled = (at) => (at - position) % every === 0;
  const point = (at) => ({ clientX, target }) => {
    const key = Math.min(Math.max(Math.floor((clientX - target.getBoundingClientRect().left) / cell), 0), at);
    fill("heat-caption", say.weight(labels[at], labels[key], percent(rowOf(weights, at)[key])));
  };

  const rows = range(count).map((at) => svg("g", { on: { click: () => follow(at) } },
    text(isLabelled(at) && names[at].text, { x: -8, y: middle(at), "text-anchor": "end", class: at === position && "chosen-label" }),
    cell >= 1.9 * SMALLEST_FONT && range(at + 1).map((key) =>
      text(`${Math.round(100 * rowOf(weights, at)[key])}`, { x: middle(key), y: middle(at), "text-anchor": "middle", "font-size": Math.max(Math.min(0.45 * cell, font), SMALLEST_FONT) })),
    svg("rect", { class: "row-area", y: at * cell, width: (at + 1) * cell, height: cell, on: { pointermove: point(at) } })));
  const labelled = range(count).filter(isLabelled);
  // One path for all the cells of a shade: thousands of rectangles would be slow.
  const outlines = range(SHADES + 1).map(() => "");
  for (const at of range(count)) {
    for (const key of range(at + 1)) {
      outlines[Math.round(SHADES * strength(rowOf(weights, at)[key]))] += `M${key} ${at}h1v1h-1z`;
    }
  }
  const cells = outlines.map((d, shade) =>
    d && svg("path", { class: "cells", d, transform: `scale(${cell})`, css: { "--share": shade / SHADES } }));
  const stairs = range(count).map((at) => `H${(at + 1) * cell} V${(at + 1) * cell}`).join(" ");

  dress(byId("heat"), { viewBox: `${-left} ${-top} ${width} ${top + side + font}`, "font-size": font }, []);
  fill("heat",
    svg("path", { class: "masked", d: `M${cell} 0 ${stairs} V0 Z` }),
    count > 3 && text(say.masked, { class: "aside", x: side - 8, y: 16, "text-anchor": "end" }),
    labelled.map((at) => text(names[at].text, { transform: `translate(${middle(at)} -9) rotate(${slants ? -45 : -90})` })),
    cells,
    svg("path", { class: "outline", d: `M0 0 ${stairs} H0 Z ${labelled.map((at) => `M0 ${middle(at)}h-4M${middle(at)} 0v-4`).join("")}` }),
    rows,
    svg("rect", { class: "chosen", x: 0, y: position * cell, width: (position + 1) * cell, height: cell }));
  fill("heat-caption", every > 1 && `${say.someLabels(every)} `, say.pointAtCell);
}

/** Left and right come with radio buttons. Up and down should change the layer. */
function listenToAttention() {
  byId("heads").addEventListener("keydown", (event) => {
    const move = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!move) return;
    event.preventDefault();
    const { attending } = state.model;
    const neighbour = byId(`head-${attending[attending.indexOf(state.layer) + move]}-${state.head}`);
    neighbour?.focus();
    neighbour?.click();
  });
}
