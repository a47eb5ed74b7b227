// The page's state. Every change goes through `choose`, and all that is shown follows from it.

const state = {
  // What the user has chosen.
  language: null, // "en" or "ja", or null to follow the browser
  theme: null, // "light" or "dark", or null likewise
  trained: true,
  text: null, // see prompt.js; null is the model's own opening
  draws: 0, // presses of Draw that wait for the probabilities to draw from
  words: ["", "", ""], // in the map's three boxes: text, or a token that was clicked
  position: 0, // the token that is followed down the page
  layer: 0,
  head: 0,
  temperature: 1,
  drawn: null, // on a saved page, the id that the last draw landed on
  rate: null, // the learning rate, or null for the one that does best
  started: {}, // by name: the question that a large model has been told to work on
  sample: null, // the step whose sample is open, or else the latest
  expect: "", // the two words of a choice. An empty one is a likely token.
  ratherThan: "",
  measure: "direct",
  off: [], // the heads that are switched off, as [layer, head] counted from 1
  other: "", // the second prompt, for patching
  readsText: false, // whether the training text is to be searched
  neuronLayer: null, // from 1, or null for the middle one
  neuron: null, // from 1

  // What the server has said. An answer is null unless it is to the question as it stands now.
  model: null,
  pass: null,
  map: null,
  positions: null,
  learning: null,
  heads: null,
  switched: null,
  patch: null,
  source: null,
  neurons: null,
  passages: null,
  refusals: {}, // by the name of the answer that was refused
  outage: null, // why the server cannot be reached

  vocabulary: null, // that the ids in `text` and `words` belong to
  ids: [], // that `position` counts in
  inView: [], // the ids of the steps on the screen. Costly questions wait until theirs is.
  say: english,
};

// A reload keeps these. Language and theme are shared by tabs; the rest is each tab's own.
const REMEMBERED = {
  localStorage: ["language", "theme"],
  sessionStorage: [
    "text", "vocabulary", "trained", "temperature", "rate", "ids", "position", "layer", "head", "words",
    "expect", "ratherThan", "measure", "off", "other", "readsText", "neuronLayer", "neuron",
  ],
};
const STORAGE_KEY = `mlxgpt explore ${location.pathname}`;

function choose(changes) {
  Object.assign(state, changes);
  remember(Object.keys(changes));
  update();
}

function remember(changed) {
  for (const [storage, names] of Object.entries(REMEMBERED)) {
    if (!names.some((name) => changed.includes(name))) continue;
    const values = Object.fromEntries(names.map((name) => [name, state[name]]));
    withStorage(storage, (store) => store.setItem(STORAGE_KEY, JSON.stringify(values)));
  }
}

function recall() {
  for (const storage of Object.keys(REMEMBERED)) {
    withStorage(storage, (store) => Object.assign(state, JSON.parse(store.getItem(STORAGE_KEY))));
  }
}

function withStorage(storage, use) {
  try {
    use(window[storage]);
  } catch {
    // A browser may deny storage to a file or a private window. The page then only forgets.
  }
}

/** Bring the questions, the answers and the page into line with the state. */
function update() {
  if (state.model) matchAnswers();
  drawFrame();
  redraw();
  if (state.refusals.pass) state.draws = 0;
  if (state.pass && state.draws) {
    state.draws--;
    addToken(drawByChance());
  }
}

function takeUpPass({ tokens, text }) {
  const ids = tokens.map(({ id }) => id);
  if (`${ids}` !== `${state.ids}`) Object.assign(state, { ids, position: ids.length - 1 });
  if (state.text && state.text.shown !== text) {
    state.text = { ...state.text, shown: text };
    remember(["text"]);
  }
}

/** An id means another token in another vocabulary, so only text is carried over to one. */
function takeUpModel(model) {
  if (model.vocabulary !== state.vocabulary) {
    forgetIds();
    const words = state.words.map((word) => (word.id === undefined ? word : ""));
    Object.assign(state, { words, draws: 0, off: [], neuron: null, vocabulary: model.vocabulary });
    remember(["vocabulary"]);
  }
  if (!model.attending.includes(state.layer) || state.head >= model.heads) Object.assign(state, { layer: model.attending[0], head: 0 });
  state.off = state.off.filter(([layer, head]) => model.attending.includes(layer - 1) && head <= model.heads);
  if (state.neuron > model.mlp_width) state.neuron = null;
  if (!model.samples.some(([step]) => step === state.sample)) state.sample = null;
  state.model = model;
}
