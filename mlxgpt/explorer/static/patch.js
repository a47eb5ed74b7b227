// Step 9, continued: where the difference between two prompts travels.

function drawPatchControls() {
  if (byId("other").value !== state.other) byId("other").value = state.other;
  byId("patch-result").hidden = !state.other || !held.patch || Boolean(held.patch.answer.error);
  if (state.model) drawSlowControls("patch");
}

function drawPatch() {
  const { patch: { prompts: [first, second], restored, expected, rather_than: other }, say } = state;
  const name = (at) => first.ids[at] === second.ids[at]
    ? tokenName(first.labels[at])
    : html("span", { class: "differs" }, tokenName(first.labels[at]), " → ", tokenName(second.labels[at]));
  fill("patch-table",
    html("thead", {}, html("tr", {}, html("th", {}, say.afterLayer), restored.map((_, layer) => html("th", {}, layer)))),
    html("tbody", {}, first.ids.map((_, at) => html("tr", {},
      html("th", {}, name(at)),
      restored.map((shares) => html("td", signedTint(shares[at]), signed(Math.round(100 * shares[at]) + 0, 0)))))));
  fill("patch-caption", say.patchResult(expected.label, other.label, ...[first, second].map((prompt) => plusOrMinus(prompt.logit_difference))));
}

function listenToPatch() {
  byId("other").addEventListener("input", ({ target }) => choose({ other: target.value }));
  byId("copy-prompt").addEventListener("click", () => {
    choose({ other: currentText().shown });
    byId("other").focus();
  });
}
