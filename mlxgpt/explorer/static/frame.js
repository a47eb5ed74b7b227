// The frame around the figures: header, headings, controls, and which panels are out of date.

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
const lastFrame = {};

/** Cheap enough for every change of state: the costly parts are skipped unless they differ. */
function drawFrame() {
  const language = state.language ?? (navigator.language.startsWith("ja") ? "ja" : "en");
  const theme = state.theme ?? (darkSystem.matches ? "dark" : "light");
  const now = { language, theme, width: innerWidth, model: state.model, ids: state.ids };
  const changed = (...names) => names.some((name) => now[name] !== lastFrame[name]);
  state.say = language === "ja" ? japanese : english;
  keepingPlace(() => {
    if (changed("language")) drawWords(language);
    if (changed("theme", "width")) {
      document.documentElement.dataset.theme = theme;
      readStyles();
    }
    if (state.model && changed("language", "model", "ids")) drawHeadings();
    if (state.model && changed("language", "model")) drawOverviewDiagram();
    if (state.model) drawModelName();
    drawProblems();
    drawControls();
  });
  Object.assign(lastFrame, now);
  markFreshness();
}

function drawWords(language) {
  const { say } = state;
  document.documentElement.lang = language;
  for (const element of document.querySelectorAll("[data-say]")) element.textContent = say[element.dataset.say];
  for (const element of document.querySelectorAll("[data-name]")) element.ariaLabel = say[element.dataset.name];
  fill("keys", Object.entries(say.keys).map(([key, use]) => [html("dt", {}, key), html("dd", {}, use)]));
  WORD_FIELDS.forEach((field, index) => (field.placeholder = say.wordBoxes[index]));
  Object.values(CHOICE_FIELDS).forEach((field, index) => (field.placeholder = say.choiceBoxes[index]));
  byId("other").placeholder = say.secondPrompt;
}

function drawModelName() {
  const { model: { name, step, gone, start }, say } = state;
  document.title = `${name} · mlxgpt`;
  byId("run-name").title = name;
  write("run-name", name);
  write("run-step", !state.trained && !start.known ? `· ${say.randomWeights}` : step === null ? "" : `· ${say.step(whole(state.trained ? step : 0))}`);
  write("notice", saved ? say.savedNotice(saved.has_unnamed) : gone ? say.gone : step === 0 ? say.noCheckpoint : "");
}

/** Each step's title, its explanation, and the shape of the tensor that it ends with. */
function drawHeadings() {
  const { model, say } = state;
  const count = state.ids.length;
  const shapes = {
    tokens: [count],
    embeddings: [count, model.width],
    attention: model.depth && [model.depth, model.heads, count, count],
    lens: model.depth && [model.depth + 1, count, model.width],
    next: [model.vocab_size],
  };
  const absent = {
    attention: !model.depth && say.noAttention,
    training: !hasTraining() && say.noTraining,
    why: !hasHeads() && (model.attending.length ? say.needsServer : say.noHeads),
    origins: saved && say.needsServer,
  };
  const { known, induction_head: induction, word_vectors: counted } = model.start;
  const additions = {
    embeddings: counted && say.countedStart,
    attention: induction && say.inductionStart,
    why: induction && say.inductionStart,
    origins: !saved && model.has_run && !known && say.onlyTuning,
    parameters: known ? say.startOfWeights(induction || counted) : say.unknownStart,
  };
  const leads = { ...absent, embeddings: say.embeddingsLead(model.width, model.depth && model.positions), lens: !model.depth && say.noLens, next: saved && say.savedNextLead };
  const shapeOf = (id, legend = "") => shapes[id] && html("code", { "data-from": "pass" }, `[${shapes[id].join(" × ")}]${legend}`);

  sections.forEach(({ id, classList }, index) => {
    classList.toggle("absent", Boolean(absent[id]));
    fill(`${id}-title`, html("span", { class: "number" }, index + 1), say[`${id}Title`], shapeOf(id, ` ${say[`${id}Shape`]}`) || "");
    fill(`${id}-lead`, present([leads[id] || say[`${id}Lead`], additions[id]]).join(" "));
    fill(`${id}-link`, `${index + 1}  ${say[`${id}Title`]}`, shapeOf(id) || "");
  });
}

function drawProblems() {
  const { outage, refusals } = state;
  const problems = [outage, refusals.model, refusals.pass, refusals.map, refusals.positions];
  write("problem", [...new Set(present(problems).map(inWords))].join(" "));
}

function drawControls() {
  byId(state.trained ? "trained" : "untrained").checked = true;
  drawPrompt();
  drawWordBoxes();
  drawNextControls();
  if (state.model) drawSlowControls("learning");
  drawHeadsControls();
  drawPatchControls();
  drawOriginsControls();
}

/** The button that starts a slow question, and the note that says why there is no answer. */
function drawSlowControls(name, otherRefusal) {
  const { say } = state;
  const refusal = state.refusals[name] ?? otherRefusal;
  const waits = isOpen(name) && awaitsButton(name);
  const isWorking = (!state.model.small || name === "passages") && isAwaited(name);
  document.querySelector(`[data-starts=${name}]`).hidden = !waits;
  write(`${name}-note`, refusal ? inWords(refusal) : waits ? say.slowQuestion : isWorking ? say.working[name] : "");
}

/** A panel's `data-from` names the answers that it shows. It is as fresh as the worst of them. */
function markFreshness() {
  for (const panel of document.querySelectorAll("[data-from]")) {
    const found = panel.dataset.from.split(" ").map(freshnessOf);
    const worst = ["stale", "waiting", "current"].find((freshness) => found.includes(freshness));
    if (panel.dataset.freshness !== worst) panel.dataset.freshness = worst;
  }
  const isBusy = state.model ? Object.keys(QUESTIONS).some(isAwaited) : !isBlocked();
  document.querySelector("main").ariaBusy = isBusy;
}
