// Step 7: the loss of each token, its gradient, and one update of a copy of the weights.

const mean = (numbers) => sum(numbers) / numbers.length;
const meanLoss = ({ losses }) => (losses ? mean(losses) : Infinity);
const lossText = (loss) => (loss < 1e4 ? loss.toFixed(2) : loss === Infinity ? "∞" : loss.toExponential(1));
const normText = (norm) => (norm === 0 ? "0" : norm < 1000 ? norm.toPrecision(3) : whole(Math.round(norm)));

function chosenUpdate() {
  const { updates } = state.learning;
  return updates.find(({ rate }) => rate === state.rate) ?? bestUpdate();
}

const bestUpdate = () => state.learning.updates.reduce((best, each) => (meanLoss(each) < meanLoss(best) ? each : best));

function drawGradient() {
  const { learning: { labels, losses, norm, parts, layers }, model, say } = state;
  const worst = Math.max(...losses, Math.log(model.vocab_size));
  byId("step").hidden = false;
  fill("token-losses", labels.map((label, at) => at
    ? html("span", { class: "chip tinted", css: { "--share": losses[at - 1] / worst } }, tokenName(label), html("small", {}, lossText(losses[at - 1])))
    : html("span", { class: "chip future" }, tokenName(label), html("small", {}, "–"))));
  fill("token-losses-caption", say.tokenLosses(lossText(mean(losses))));
  explainSigns("learning", labels);

  const largest = Math.max(...Object.values(parts)) || 1;
  fill("gradient-parts",
    Object.entries(parts).map(([part, length]) =>
      html("div", { class: "row" }, html("span", {}, say.parts[part] ?? part), bar(length / largest), figure(normText(length)))),
    html("div", { class: "row total" }, html("span", {}, say.wholeGradient), html("span"), figure(normText(norm))));

  const tallest = Math.max(...layers.flatMap((layer) => [layer.attention, layer.MLP])) || 1;
  const column = (layer, index) => html("div", { class: "layer", title: say.layerNorms(index + 1, normText(layer.attention), normText(layer.MLP)) },
    ["attention", "MLP"].map((part) => html("span", { class: part, css: { "--share": layer[part] / tallest } })),
    html("small", {}, (layers.length <= 12 || index === 0 || (index + 1) % 5 === 0) && index + 1));
  fill("gradient-layers", layers.map(column));
  fill("gradient-caption",
    layers.length > 0 && [say.byLayer(normText(tallest)), " ", html("span", { class: "attention" }, `■ ${say.parts.attention ?? "attention"}`), " ", html("span", { class: "MLP" }, "■ MLP")],
    parts.attention === 0 && ` ${say.zeroGradient}`);
}

function drawUpdate() {
  const { learning: { labels, losses, updates }, say } = state;
  const chosen = chosenUpdate();
  const [before, after] = [mean(losses), meanLoss(chosen)];
  Object.assign(byId("rate"), { max: updates.length - 1, value: updates.indexOf(chosen), ariaValueText: chosen.rate });
  fill("rate-value", chosen.rate);
  const outcome = !chosen.losses ? say.overflowed
    : after > before + 0.005 ? say.overshot
    : after > before - 0.05 * (before - meanLoss(bestUpdate())) ? say.barelyMoved : say.improved;
  fill("update-outcome", html("strong", {}, say.lossChange(lossText(before), lossText(after))), " ", outcome);
  drawRates(before, chosen);

  const odds = (loss) => [figure(percent(Math.max(Math.exp(-loss), 1e-9))), bar(Math.exp(-loss))];
  fill("odds",
    html("div", { class: "row heading" }, html("span", {}, say.target), figure(say.beforeUpdate), html("span"), figure(say.afterUpdate)),
    losses.map((loss, at) => html("div", { class: chosen.losses?.[at] > loss ? "row worse" : "row" },
      tokenName(labels[at + 1]), odds(loss), chosen.losses ? odds(chosen.losses[at]) : figure("–"))));
}

/** The mean loss after the update, against the rate. A loss that is off the chart is an arrow. */
function drawRates(before, chosen) {
  const { learning: { updates }, say } = state;
  const [width, height] = [byId("rates").clientWidth, 140];
  const highest = 2 * before || 1;
  const x = (update) => 8 + (width - 16) * updates.indexOf(update) / (updates.length - 1);
  const y = (loss) => 8 + (height - 34) * (1 - Math.min(loss / highest, 1));
  const label = (text, left, top, anchor) => svg("text", { x: left, y: top, "text-anchor": anchor }, text);
  const point = (update) => svg("path", {
    class: update === chosen ? "point chosen" : "point",
    transform: `translate(${x(update)} ${y(meanLoss(update))}) scale(${update === chosen ? 1.6 : 1})`,
    d: meanLoss(update) > highest ? "M-4 3L0-4L4 3z" : "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
  });
  byId("rates").setAttribute("viewBox", `0 0 ${width} ${height}`);
  fill("rates",
    svg("path", { class: "axis", d: `M0 ${y(0)}H${width}` }),
    svg("path", { class: "axis before", d: `M0 ${y(before)}H${width}` }),
    label(say.lossBefore(lossText(before)), 4, y(before) - 10, "start"),
    label(`${updates[0].rate}`, 0, height - 6, "start"),
    label(say.rateAxis, width / 2, height - 6, "middle"),
    label(`${updates.at(-1).rate}`, width, height - 6, "end"),
    svg("path", { class: "curve", d: `M${updates.map((update) => `${x(update)} ${y(meanLoss(update))}`).join("L")}` }),
    updates.map(point));
}

function listenToLearning() {
  byId("rate").addEventListener("input", ({ target }) => {
    if (state.learning) choose({ rate: state.learning.updates[target.valueAsNumber].rate });
  });
}
