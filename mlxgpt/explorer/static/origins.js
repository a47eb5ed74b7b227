// Step 10: where the text stands in the training data, and which passages excite a neuron.

const neuronLayer = () => Math.min(state.neuronLayer ?? Math.ceil(state.model.depth / 2), state.model.depth);

function citation({ file, line, page }) {
  const { say } = state;
  return html("p", { class: "caption" }, present([file ?? say.trainingText, line && say.line(whole(line)), page && say.page(page)]).join(", "));
}

function drawOriginsControls() {
  const { model, refusals, say } = state;
  if (!model) return;
  byId("find-source").hidden = state.readsText || !model.has_run;
  write("source-note", !model.has_run ? say.problems.no_text() : refusals.source ? inWords(refusals.source) : isAwaited("source") ? say.working.passages : "");
  byId("neuron-panel").hidden = !model.depth;
  Object.assign(byId("neuron-layer"), { max: model.depth, value: neuronLayer() });
  write("neuron-layer-value", `${neuronLayer()}`);
  byId("passages").hidden = state.neuron === null;
  drawSlowControls("passages", refusals.neurons);
}

function drawSource() {
  const { source: { matches }, say } = state;
  fill("matches", matches.length
    ? matches.map((match) => html("div", { class: "passage" }, citation(match), html("p", { class: "written" }, match.text)))
    : html("p", { class: "caption" }, say.noMatches));
}

function drawNeurons() {
  const { neurons: { neurons }, pass, position, model, say } = state;
  const largest = largestOf(neurons.map(({ activation }) => activation));
  fill("neurons-caption", say.activeNeurons(neuronLayer(), pass.tokens[position].label), model.has_run && ` ${say.chooseNeuron}`);
  fill("neurons", neurons.map(({ neuron, activation }) =>
    html("label", { class: "chip tinted", css: tint(Math.max(activation, 0) / largest) },
      model.has_run && radio("neuron", neuron, neuron === state.neuron, say.neuron(neuron), () => choose({ neuron })),
      html("span", {}, neuron),
      html("small", {}, signed(activation)))));
}

function drawPassages() {
  const { passages: { passages, searched }, say } = state;
  const largest = largestOf(passages.flatMap(({ activations }) => activations.slice(1)));
  // The first token of a passage has no context, so its activation says little.
  const token = (label, at, activation) => html("span", { class: "tinted", title: signed(activation), css: { "--share": at && Math.max(activation, 0) / largest } }, tokenName(label));
  fill("passages",
    html("p", { class: "caption" }, say.topPassages(neuronLayer(), state.neuron, whole(searched))),
    passages.map((passage) => html("div", { class: "passage" },
      citation(passage),
      html("div", { class: "tokens" }, passage.labels.map((label, at) => token(label, at, passage.activations[at]))))));
}

function listenToOrigins() {
  byId("find-source").addEventListener("click", () => choose({ readsText: true }));
  byId("neuron-layer").addEventListener("input", ({ target }) => choose({ neuronLayer: target.valueAsNumber, neuron: null }));
}
