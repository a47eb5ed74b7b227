// Step 2, continued: how the model tells one position from another.

const rowOf = ({ shape: [, width], values }, row) => values.subarray(row * width, (row + 1) * width);
const largestOf = (numbers) => numbers.reduce((most, number) => Math.max(most, Math.abs(number)), 1e-20);

/** The chosen token's vector and, where positions are learned, the sum that enters the first layer. */
function drawVectors() {
  const { pass, positions: { table }, model, position, say } = state;
  const token = embeddingOf(position);
  const rows = [["vector", tokenName(pass.tokens[position].label), token]];
  if (table && model.positions === "learned") {
    const place = rowOf(table, position);
    rows.push(["position", say.plusPosition(position + 1), place], ["input", say.equalsInput, token.map((value, at) => value + place[at])]);
  }
  const largest = Math.max(...rows.map(([, , vector]) => largestOf(vector)));
  fill("vectors", rows.map(([id, name, vector]) => {
    const strip = html("canvas", { role: "img", "aria-label": say.vector });
    const first = [...vector.subarray(0, 3)].map((value) => signed(value, 3));
    return [html("span", { id: `${id}-name` }, name), strip, html("code", { id: `${id}-numbers` }, `[${first.join(", ")}, …]`)];
  }));
  byId("vectors").querySelectorAll("canvas").forEach((strip, row) => paint(strip, token.length, rows[row][2].map((value) => value / largest)));
}

function drawPositions() {
  const { positions: { table, cosines }, model, position, say } = state;
  byId("positions").hidden = !table;
  if (!table) return;
  const [count, width] = table.shape;
  // One position can be far longer than the rest, and would leave them all pale.
  const typical = range(count).map((row) => largestOf(rowOf(table, row))).sort((a, b) => a - b)[count >> 1];
  paint(byId("position-table"), width, table.values.map((value) => value / typical));
  paint(byId("position-cosines"), count, cosines.values);
  dress(byId("positions"), { css: { "--rows": count, "--row": position } }, []);
  fill("positions-lead", model.positions === "learned" ? say.learnedPositions : say.rotaryPositions);
  fill("position-table-caption", (model.positions === "learned" ? say.positionTable : say.rotaryTable)(count, position + 1));
  fill("position-cosines-caption", say.positionCosines);
}
