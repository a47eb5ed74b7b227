// Where the numbers come from: the server, or the saved page itself.
//
// Each answer is kept with its question, which names the model, the weights and the text. So an
// answer is either to the question that the state asks now, or it is not drawn.

const NEWS_INTERVAL = 2000; // milliseconds
const LONGEST_SILENCE = 4000;

/** Arrays travel as base64. They become {shape, values}. */
function unpack(key, value) {
  if (value?.float32 === undefined) return value;
  const text = atob(value.float32);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return { shape: value.shape, values: new Float32Array(bytes.buffer) };
}

const saved = JSON.parse(byId("saved").textContent, unpack);
const savedHalf = (trained) => saved[trained ? "trained" : "untrained"];

const aboutText = () => ({ prompt: currentText().prompt, added: currentText().added });
// A question with a `step` is asked only while that step is in view.
const QUESTIONS = {
  pass: { route: "forward", about: aboutText },
  map: { route: "embeddings", about: () => ({ words: askedWords() }) },
  positions: { route: "positions", about: () => ({}) },
  learning: { route: "learning", about: aboutText, step: "learning", isSlow: true },
  heads: { route: "heads", about: () => aboutChoice(), step: "why", isSlow: true, isPossible: () => hasHeads() },
  switched: { route: "switched", about: () => ({ ...aboutChoice(), off: state.off }), step: "why", isPossible: () => !saved && state.heads },
  patch: { route: "patch", about: () => ({ ...aboutChoice(), other: state.other }), step: "why", isSlow: true, isPossible: () => !saved && state.other && hasHeads() },
  source: { route: "source", about: aboutText, step: "origins", isPossible: () => !saved && state.readsText && state.model.has_run },
  neurons: { route: "neurons", about: () => ({ ...aboutText(), layer: neuronLayer(), position: state.position }), step: "origins", isPossible: () => !saved && state.pass && state.model.depth },
  passages: { route: "passages", about: () => ({ layer: neuronLayer(), neuron: state.neuron }), step: "origins", isSlow: true, isPossible: () => !saved && state.neuron !== null && state.model.has_run },
};
const held = {}; // by name: the last {question, instance, answer}
const underWay = new Set(); // However fast someone types, each name has one request at a time.

function questionOf(name) {
  const { model: { instance, step }, trained } = state;
  return JSON.stringify({ instance, step, trained, ...QUESTIONS[name].about() });
}

const isBlocked = () => Boolean(state.outage || state.refusals.model);
const isOpen = (name) => !state[name] && !state.refusals[name] && Boolean(QUESTIONS[name].isPossible?.() ?? true);
/** For a large model a slow question takes seconds, during which the server answers nothing else. */
const awaitsButton = (name) => QUESTIONS[name].isSlow && !saved && !state.model.small && state.started[name] !== questionOf(name);

function isAwaited(name) {
  const { step } = QUESTIONS[name];
  return isOpen(name) && !isBlocked() && !awaitsButton(name) && (!step || state.inView.includes(step));
}

function matchAnswers() {
  for (const name of Object.keys(QUESTIONS)) {
    const question = questionOf(name);
    const answer = held[name]?.question === question ? held[name].answer : null;
    [state[name], state.refusals[name]] = answer?.error ? [null, answer] : [answer, null];
    if (name === "pass" && state.pass) takeUpPass(state.pass); // Later questions name its tokens.
    if (isAwaited(name) && !underWay.has(name)) ask(name, question);
  }
}

/** A panel is "current", "waiting" for an answer that is on its way, or else "stale". */
function freshnessOf(name) {
  if (state[name]) return "current";
  const sameModel = held[name] && held[name].instance === state.model?.instance;
  return sameModel && isAwaited(name) ? "waiting" : "stale";
}

async function ask(name, question) {
  const { instance } = state.model;
  underWay.add(name);
  const answer = await answerTo(QUESTIONS[name].route, question);
  if (answer?.code === "changed") await refreshModel();
  else if (answer) held[name] = { question, instance, answer };
  underWay.delete(name);
  update();
}

function answerTo(route, question) {
  const { trained, words, prompt = "" } = JSON.parse(question);
  if (saved) return route === "embeddings" ? savedHalf(trained).maps[words.join()] : savedHalf(trained)[route];
  const most = state.model.longest_text;
  // The server refuses a very large request by its size, without saying how long a prompt may be.
  if ([...prompt].length > most) return { error: true, code: "too_long", most };
  return request(route, { method: "POST", headers: { "Content-Type": "application/json" }, body: question });
}

/** The server's answer, or null if it cannot be reached. The page's own address has the token. */
async function request(route, settings = {}) {
  try {
    const response = await fetch(`/api/${route}${location.search}`, settings);
    return JSON.parse(await response.text(), unpack);
  } catch {
    state.outage = { code: settings.signal?.aborted ? "silent" : "stopped" };
    return null;
  }
}

let modelRequest = null;

function refreshModel() {
  modelRequest ??= request("model").then((model) => {
    modelRequest = null;
    if (model) state.refusals.model = model.error ? model : null;
    if (model && !model.error && JSON.stringify(model) !== JSON.stringify(state.model)) takeUpModel(model);
    update();
  });
  return modelRequest;
}

/** Whatever went unanswered in an outage is still the question afterwards, and is asked again. */
async function watchServer() {
  if (await request("alive", { signal: AbortSignal.timeout(LONGEST_SILENCE) })) {
    state.outage = null;
    refreshModel();
  }
  update();
  setTimeout(watchServer, NEWS_INTERVAL);
}

function inWords(problem) {
  const { problems } = state.say;
  return (problems[problem.code] ?? problems.other)(problem);
}
