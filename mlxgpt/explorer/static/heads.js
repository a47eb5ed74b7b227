// Step 9: what each head does for the choice between two words, and the odds without some heads.

const MEASURES = ["direct", "ablated", "induction"];
const CHOICE_FIELDS = { expect: byId("expect"), ratherThan: byId("rather-than") };

const aboutChoice = () => ({ ...aboutText(), expect: state.expect, rather_than: state.ratherThan });
const hasHeads = () => state.model.attending.length > 0 && (!saved || Boolean(savedHalf(true).heads));
const isOff = (layer, head) => state.off.some((off) => off[0] === layer && off[1] === head);
const plusOrMinus = (number, digits = 2) => (number > 0 ? "+" : "") + signed(number, digits);

/** Blue for a positive share, and amber for a negative one. */
const signedTint = (share) => ({ class: share < 0 ? "tinted negative" : "tinted", css: tint(Math.min(Math.abs(share), 1)) });

function toggleHead(layer, head) {
  const others = state.off.filter((off) => off[0] !== layer || off[1] !== head);
  choose({ off: isOff(layer, head) ? others : [...others, [layer, head]] });
}

function drawHeadsControls() {
  for (const [name, field] of Object.entries(CHOICE_FIELDS)) {
    if (field.value !== state[name]) field.value = state[name];
  }
  byId("all-on").disabled = !state.off.length;
  if (state.model) drawSlowControls("heads", state.refusals.switched);
}

function drawHeadEffects() {
  const { heads: report, model, say } = state;
  const { heads, other_parts: parts } = report;
  const measures = MEASURES.filter((name) => parts || name !== "direct");
  const measure = measures.includes(state.measure) ? state.measure : measures[0];
  const largest = measure === "induction" ? 1 : largestOf(heads.map((head) => head[measure]));
  const shown = (value) => (measure === "induction" ? `${Math.round(100 * value)}%` : signed(value, largest < 1 || model.heads <= 8 ? 2 : 1));
  const cell = ({ layer, head, [measure]: value }) => html("button", {
    ...signedTint(value / largest),
    id: `effect-${layer}-${head}`,
    "aria-pressed": `${isOff(layer, head)}`,
    "aria-label": `${say.layerAndHead(layer, head)}: ${shown(value)}`,
    disabled: Boolean(saved),
    on: { click: () => toggleHead(layer, head) },
  }, shown(value));

  byId("head-effects").hidden = false;
  fill("measures", measures.map((name) =>
    html("label", {}, radio("measure", name, name === measure, say.measures[name], () => choose({ measure: name })), say.measures[name])));
  dress(byId("effects"), { css: { "--heads": model.heads } }, []);
  fill("effects",
    [say.head, ...range(model.heads).map((head) => head + 1)].map((name) => html("span", {}, name)),
    model.attending.map((index) => [
      html("span", {}, say.layer(index + 1)),
      heads.filter(({ layer }) => layer === index + 1).sort((a, b) => a.head - b.head).map(cell),
    ]));
  fill("choice-caption", say.choice(report.expected.label, report.rather_than.label, plusOrMinus(report.logit_difference)));
  const totals = parts && [sum(heads.map(({ direct }) => direct)), sum(parts.mlps), parts.embedding, parts.other_mixers + parts.biases];
  fill("effects-caption", present([
    say.measureCaptions[measure],
    measure === "direct" && say.directTotals(...totals.map((total) => plusOrMinus(total))),
    !saved && say.clickAHead,
  ]).join(" "));
  explainSigns("why", labelsOf([report.expected, report.rather_than]));
}

function drawSwitched() {
  const { switched: { candidates, logit_differences: differences }, off, say } = state;
  const odds = (share) => [figure(percent(share)), bar(share)];
  byId("switched").hidden = false;
  fill("switched-odds",
    html("div", { class: "row heading" }, html("span", {}, say.token), figure(say.allHeads), html("span"), figure(say.without(off.length))),
    candidates.map(({ label, before, after }) => html("div", { class: "row" }, tokenName(label), odds(before), odds(after))));
  fill("switched-caption", off.length > 0 && say.differenceChange(...differences.map((difference) => plusOrMinus(difference))));
}

function listenToHeads() {
  for (const [name, field] of Object.entries(CHOICE_FIELDS)) field.addEventListener("input", () => choose({ [name]: field.value }));
  byId("all-on").addEventListener("click", () => choose({ off: [] }));
  for (const id of ["choice", "patching"]) byId(id).hidden = Boolean(saved);
}
