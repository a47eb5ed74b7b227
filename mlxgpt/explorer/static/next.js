// Step 5: from logits to probabilities under a temperature, and the choice of the next token.

/** softmax(logits / temperature), over the whole vocabulary. At 0, all goes to the likeliest. */
function probabilities() {
  const { temperature } = state;
  const logits = Float64Array.from(state.pass.logits.values);
  const best = state.pass.candidates[0].id;
  if (temperature === 0) return logits.map((_, id) => (id === best ? 1 : 0));
  const weights = logits.map((logit) => Math.exp((logit - logits[best]) / temperature));
  const total = sum(weights);
  return weights.map((weight) => weight / total);
}

function drawNext() {
  const { pass: { candidates, logits, text, unfinished }, temperature, drawn, say } = state;
  const { prompt } = currentText();
  const shares = probabilities();
  const listed = new Set(candidates.map(({ id }) => id));
  const rest = sum(shares.filter((_, id) => !listed.has(id)));
  const marked = (isDrawn) => (isDrawn ? "row drawn" : "row");
  const others = say.others(whole(shares.length - listed.size));
  const piece = (share, name) => html("span", { css: { "--share": share } }, share > 0.04 && name);

  // The strip is to scale. The bars are relative to the first, or most would be too short to see.
  fill("strip", candidates.map(({ id, label }) => piece(shares[id], tokenName(label))), piece(rest, others));
  fill("candidates",
    html("div", { class: "row heading" },
      html("span", {}, say.token), figure(say.logit), figure(say.divided), figure(say.probability)),
    candidates.map(({ id, label }, rank) =>
      html("button", { id: `candidate-${rank}`, class: marked(id === drawn), disabled: Boolean(saved), on: { click: () => addToken(id) } },
        tokenName(label),
        figure(signed(logits.values[id])),
        figure(temperature ? signed(logits.values[id] / temperature) : "–"),
        figure(percent(shares[id])),
        bar(shares[id] / shares[candidates[0].id]))),
    html("div", { class: `others ${marked(drawn !== null && !listed.has(drawn))}` },
      html("span", {}, others), figure(percent(rest))));

  const choices = Math.exp(sum(shares.map((share) => (share ? -share * Math.log(share) : 0))));
  fill("temperature-caption", temperature ? say.spread(choices < 10 ? choices.toFixed(1) : whole(Math.round(choices))) : say.greedy);
  // A saved page cannot go on from a token, so it only names the one that chance picked.
  const last = drawn === null ? unfinished : saved.labels[drawn];
  fill("so-far", html("span", {}, prompt, html("mark", {}, text.slice(prompt.length), last)));
  fill("drawn", drawn !== null && say.drawn(last, percent(shares[drawn])));
  explainSigns("next", [...labelsOf(candidates), text, last]);
}

function drawNextControls() {
  byId("temperature").value = state.temperature;
  write("temperature-value", state.temperature.toFixed(2));
  byId("draw").disabled = !state.model || Boolean(state.refusals.pass);
  byId("undo").disabled = !state.draws && !currentText().added.length;
}

/** Lay the probabilities end to end, and see where a uniform random number lands. */
function drawByChance() {
  let left = Math.random();
  const landed = probabilities().findIndex((share) => (left -= share) < 0);
  return landed < 0 ? state.pass.candidates[0].id : landed;
}

const takeTemperature = () => choose({ temperature: byId("temperature").valueAsNumber, drawn: null });

function nudgeTemperature(steps) {
  byId("temperature").stepUp(steps);
  takeTemperature();
}

function listenToNext() {
  byId("undo").hidden = Boolean(saved);
  byId("temperature").addEventListener("input", takeTemperature);
  byId("draw").addEventListener("click", () => choose(saved ? { drawn: drawByChance() } : { draws: state.draws + 1 }));
  byId("undo").addEventListener("click", removeToken);
}
