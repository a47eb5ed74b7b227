// Step 8: the run's losses, and the samples that it wrote on the way.

const hasTraining = () => state.model.step === 0 || state.model.training.length + state.model.samples.length > 0;

/** Round numbers from 0 to `most`, about five of them. */
function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const gap = Math.max([1, 2, 5, 10].find((times) => times * power >= most / 5) * power, 1);
  return range(Math.floor(most / gap) + 1).map((index) => index * gap);
}

function drawTraining() {
  if (!hasTraining()) return;
  const { model: { samples }, say } = state;
  drawCurves();
  const open = state.sample ?? samples.at(-1)?.[0];
  fill("samples", samples.toReversed().map(([step, text]) =>
    html("label", {},
      radio("sample", step, step === open, say.step(whole(step)), () => choose({ sample: step })),
      figure(whole(step)),
      html("span", { class: "written" }, text.trim()))));
  fill("samples-caption", samples.length ? say.samples : saved && !saved.with_text ? say.samplesLeftOut : say.noSamples);
  fill("training-signs", samples.some(([, text]) => SIGNS.replacement.test(text)) && say.signs.replacement);
}

function drawCurves() {
  const { model: { training, held_out: heldOut, step, vocab_size: size, classes }, say } = state;
  const width = 16 * byId("curves").clientWidth / parseFloat(styles["font-size"]);
  const height = Math.min(0.8 * width, 420);
  const even = Math.log(classes || size); // A classifier's loss is that of its label.
  const lastStep = Math.max(...[...training, ...heldOut].map(([at]) => at), step, 10);
  const highest = 1.08 * Math.max(...[...training, ...heldOut].map(([, loss]) => loss), even);
  const x = (at) => 28 + (width - 50) * at / lastStep;
  const y = (loss) => (height - 44) * (1 - loss / highest);
  const line = (points) => svg("path", { d: points.map(([at, loss], index) => `${index ? "L" : "M"}${x(at)} ${y(loss)}`).join("") });
  const label = (text, left, top, anchor) => svg("text", { x: left, y: top, "text-anchor": anchor }, text);
  const curve = (kind, name, points, row) => points.length > 0 && svg("g", { class: kind },
    line(points),
    kind === "held-out" && points.map(([at, loss]) => svg("circle", { cx: x(at), cy: y(loss), r: 3.5 })),
    label(`● ${name}  ${points.at(-1)[1].toFixed(2)}`, x(0) + 12, y(0) - 14 - 22 * row, "start"));
  const shown = state.trained ? step : 0;

  byId("curves").setAttribute("viewBox", `0 0 ${width} ${height}`);
  fill("curves",
    svg("g", { class: "grid" },
      ticks(highest).map((loss) => [line([[0, loss], [lastStep, loss]]), label(`${loss}`, x(0) - 8, y(loss) + 5, "end")]),
      ticks(lastStep).map((at) => label(whole(at), x(at), y(0) + 20, "middle")),
      label(say.stepAxis, x(lastStep / 2), height - 4, "middle")),
    svg("g", { class: "guide" },
      line([[0, even], [lastStep, even]]),
      label(say.evenGuess(whole(classes || size), even.toFixed(2)), x(lastStep / 2), y(even) + 20, "middle"),
      line([[shown, 0], [shown, highest]]),
      shown > lastStep / 2 ? label(say.shown, x(shown) - 6, 13, "end") : label(say.shown, x(shown) + 6, 13, "start")),
    curve("training", say.trainingText, training, 0),
    curve("held-out", say.heldOutText, heldOut, 1));
}
