// Step 4: what each layer would predict after each token, beside what really came next.

function drawLens() {
  const { pass: { tokens, lens, losses, cosines, logits }, model, position, say } = state;
  const edge = (tag, text) => html(tag, { class: "edge" }, text);
  const row = (name, cells, last) => html("tr", {}, edge("th", name), cells, cosines && edge("td", last));
  const nameOf = (layer) => (!cosines ? say.guess : layer ? say.layer(layer) : say.embedding);

  const inputs = tokens.map(({ label }, at) =>
    html("th", { class: at === position && "chosen", on: { click: () => follow(at) } }, tokenName(label)));
  const guesses = lens.map((cells, layer) => row(
    nameOf(layer),
    cells.map(({ id, label, probability }, at) =>
      html("td", { class: id === tokens[at + 1]?.id ? "tinted right" : "tinted", css: tint(probability) },
        tokenName(label), html("small", {}, probability < 0.01 ? percent(probability) : `${Math.round(100 * probability)}%`))),
    cosines && signed(cosines[layer][position])));

  const frame = byId("lens-frame");
  const [top, sameDepth] = [frame.scrollTop, frame.querySelectorAll("tbody tr").length === lens.length];
  byId("lens-table").classList.toggle("deep", lens.length > 7);
  fill("lens-table",
    html("thead", {}, row(say.after, inputs, say.cosine)),
    html("tbody", {}, guesses),
    html("tfoot", {},
      row(say.target, tokens.map((_, at) => html("td", {}, tokenName(tokens[at + 1]?.label ?? "?")))),
      row(say.loss, tokens.map((_, at) => html("td", {}, losses[at]?.toFixed(2))))));
  byId("lens-table").classList.remove("tight");
  byId("lens-table").classList.toggle("tight", frame.scrollWidth > frame.clientWidth);
  frame.scrollTop = sameDepth ? top : frame.scrollHeight; // The last layer is the model's own guess.
  frame.scrollLeft = inputs[position].offsetLeft - frame.clientWidth / 2;

  const even = Math.log(logits.values.length).toFixed(2);
  fill("lens-caption", present([
    losses.length > 0 && say.meanLoss((sum(losses) / losses.length).toFixed(2), whole(logits.values.length), even),
    say.unknownTarget,
    cosines && say.moved(tokens[position].label),
    cosines && model.tied_head && say.tiedLens,
    cosines && (!state.trained || model.step === 0) && say.untrainedLens,
  ]).join(" "));
  explainSigns("lens", labelsOf([...tokens, ...lens.flat()]));
}
