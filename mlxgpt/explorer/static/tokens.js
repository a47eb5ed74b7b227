// Step 1: the prompt's tokens, and the merges that built the chosen one.

function drawTokens() {
  const { pass, position, say } = state;
  fill("token-choices", pass.tokens.map((token, at) =>
    html("label", { class: "chip" },
      radio("token", at, at === position, token.label, () => follow(at)),
      tokenName(token.label),
      html("small", {}, token.id))));

  const bytes = sum(pass.tokens.map((token) => token.bytes.length));
  const supplied = currentText().prompt ? say.framed : say.emptyPrompt(pass.tokens[0].label);
  fill("token-count", present([
    say.tokenCount(bytes, pass.tokens.length),
    pass.special && say.special,
    pass.unread ? say.unread(whole(pass.unread)) : pass.framed && supplied,
  ]).join(" "));
  explainSigns("tokens", labelsOf([...pass.tokens, ...pass.tokens[position].merges]));
  drawMerges(pass.tokens[position]);
}

/** A column for each byte. A merge spans its bytes, one row below the later of its two parts. */
function drawMerges({ label, bytes, merges }) {
  const box = (text, below, place, share) =>
    html("span", { class: "chip tinted", css: { "grid-area": place, "--share": share } },
      text && tokenName(text), html("small", {}, below));

  const boxes = bytes.map((byte, at) => {
    const letter = { 10: "\\n", 32: "␣" }[byte] ?? (byte > 32 && byte < 127 && String.fromCharCode(byte));
    return box(letter, `0x${byte.toString(16).padStart(2, "0")}`, `1 / ${at + 1}`, 0);
  });
  const rows = bytes.map(() => 1);
  for (const { id, label, start, end } of merges) {
    const row = Math.max(...rows.slice(start, end)) + 1;
    rows.fill(row, start, end);
    boxes.push(box(label, id, `${row} / ${start + 1} / auto / ${end + 1}`, 0.45 * (end - start) / bytes.length));
  }
  fill("merges", boxes);
  fill("merges-caption", (merges.length ? state.say.merges : state.say.noMerges)(label));
}
