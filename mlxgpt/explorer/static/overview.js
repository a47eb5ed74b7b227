// The diagram of the whole forward pass. Each part is a link to the step that shows it.

function drawOverviewDiagram() {
  const { model, say } = state;
  const part = (step, name, detail) => html("a", { href: `#${step}`, class: "part" }, html("strong", {}, name), html("small", {}, detail));
  const { overview: words } = say;
  const layer = html("span", { class: "layers" },
    html("small", {}, words.layers(model.depth, model.attending.length)),
    part("attention", say.attentionTitle, words.heads(model.heads)),
    part(saved ? "parameters" : "origins", "MLP", words.neurons(whole(model.mlp_width))));
  const parts = [
    part("tokens", say.tokensTitle, words.ids),
    part("embeddings", say.embeddingsTitle, words.numbers(model.width)),
    model.depth ? layer : part("parameters", "MLP", words.neurons(whole(model.mlp_width))),
    part("lens", words.outputHead, words.logits(whole(model.vocab_size))),
    part("next", say.nextTitle, words.drawn),
  ];
  fill("pass-diagram", parts.map((each) => html("li", {}, each)));
}
