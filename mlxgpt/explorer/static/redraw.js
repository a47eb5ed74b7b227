// When each figure is drawn: if what it shows has changed, at once in view and later out of view.

const PAUSE = 200; // milliseconds
const sections = [...document.querySelectorAll("section")];
// Each has its step, the answers that it cannot do without, and the choices that it reads.
const DRAWINGS = [
  ["tokens", drawTokens, ["pass"], ["position"]],
  ["embeddings", drawVectors, ["pass", "positions"], ["position"]],
  ["embeddings", drawEmbeddings, ["pass", "map"], ["position"]],
  ["embeddings", drawPositions, ["pass", "positions"], ["position"]],
  ["attention", drawHeads, ["pass"], []],
  ["attention", drawAttention, ["pass"], ["position", "layer", "head"]],
  ["lens", drawLens, ["pass"], ["position"]],
  ["next", drawNext, ["pass"], ["temperature", "drawn"]],
  ["parameters", drawParameters, ["model"], []],
  ["learning", drawGradient, ["learning"], []],
  ["learning", drawUpdate, ["learning"], ["rate"]],
  ["training", drawTraining, ["model"], ["trained"]],
  ["why", drawHeadEffects, ["heads"], ["measure", "off"]],
  ["why", drawSwitched, ["switched"], []],
  ["why", drawPatch, ["patch"], []],
  ["origins", drawSource, ["source"], []],
  ["origins", drawNeurons, ["pass", "neurons"], ["neuron"]],
  ["origins", drawPassages, ["passages"], []],
].map(([step, draw, answers, choices]) => ({ section: byId(step), draw, answers, choices, drawn: [] }));
let pause = 0;

function inputsOf({ answers, choices }) {
  const look = [state.say, document.documentElement.dataset.theme, innerWidth];
  return [...[...answers, ...choices].map((name) => state[name]), ...look];
}

function isDue(drawing) {
  return drawing.answers.every((name) => state[name]) && inputsOf(drawing).some((input, at) => input !== drawing.drawn[at]);
}

function redraw() {
  drawDueInView();
  clearTimeout(pause);
  pause = setTimeout(() => {
    drawDue(sections);
    noteWhatIsInView();
  }, PAUSE);
}

function sectionsInView() {
  return sections.filter((section) => {
    const { top, bottom } = section.getBoundingClientRect();
    return top < innerHeight && bottom > headerHeight();
  });
}

function drawDueInView() {
  drawDue(sectionsInView());
}

function noteWhatIsInView() {
  const inView = sectionsInView().map(({ id }) => id);
  if (`${inView}` !== `${state.inView}`) choose({ inView });
}

function drawDue(candidates) {
  keepingPlace(() => {
    for (const drawing of DRAWINGS.filter((each) => candidates.includes(each.section) && isDue(each))) {
      drawing.drawn = inputsOf(drawing);
      drawing.draw();
    }
    scrollers.forEach(markOverflow);
  });
  for (const section of sections) section.ariaBusy = DRAWINGS.some((each) => each.section === section && isDue(each));
}
