// The switches and keys, and the start.

const follow = (position) => choose({ position });
const switchWeights = (trained) => choose({ trained, drawn: null });

function followNeighbour(move) {
  if (state.position + move in state.ids) follow(state.position + move);
}

function onKey(event) {
  if (event.key === "Escape" && !event.isComposing) event.target.blur();
  const typing = event.target.matches("textarea, input:not([type])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  // A slider or a group of radio buttons keeps its arrows. The switch does not: it has T.
  const hasArrows = event.target.matches("input:not(#weights input)");
  const section = sections[[..."1234567890"].indexOf(event.key)];
  const action = section ? () => byId(`${section.id}-link`).click() : {
    "/": () => byId("prompt").focus(),
    "-": () => nudgeTemperature(-2),
    "+": () => nudgeTemperature(2),
    "=": () => nudgeTemperature(2), // + without Shift
    arrowleft: !hasArrows && (() => followNeighbour(-1)),
    arrowright: !hasArrows && (() => followNeighbour(1)),
    t: () => switchWeights(!state.trained),
    // Every press counts, but a key that is held down goes no faster than the model.
    d: () => (event.repeat && !state.pass) || byId("draw").click(),
  }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
}

function listen() {
  const root = document.documentElement;
  byId("weights").addEventListener("change", () => switchWeights(byId("trained").checked));
  byId("language").addEventListener("click", () => choose({ language: root.lang === "ja" ? "en" : "ja" }));
  byId("theme").addEventListener("click", () => choose({ theme: root.dataset.theme === "dark" ? "light" : "dark" }));
  darkSystem.addEventListener("change", update);
  addEventListener("keydown", onKey);
  addEventListener("scroll", onScroll);
  addEventListener("popstate", onNavigation);
  addEventListener("hashchange", onNavigation);
  for (const button of document.querySelectorAll("[data-starts]")) {
    const { starts: name } = button.dataset;
    button.addEventListener("click", () => choose({ started: { ...state.started, [name]: questionOf(name) } }));
  }
  addEventListener("resize", update);
  addEventListener("resize", onScroll);
  listenToScrollers();
  listenToPrompt();
  listenToEmbeddings();
  listenToAttention();
  listenToNext();
  listenToLearning();
  listenToHeads();
  listenToPatch();
  listenToOrigins();
}

function onScroll() {
  markCurrentStep();
  drawDueInView();
  noteWhatIsInView();
}

function onNavigation() {
  followAddress();
  onScroll();
}

for (const section of sections) {
  section.tabIndex = -1; // so that Tab goes on from the step that was jumped to
  section.prepend(html("h2", { id: `${section.id}-title` }), html("p", { id: `${section.id}-lead`, class: "lead" }));
}
fill("steps", sections.map(({ id }) => html("li", {}, html("a", { id: `${id}-link`, href: `#${id}` }))));
history.scrollRestoration = "manual"; // The figures are not there yet. The address names the step.
recall();
listen();
if (saved) {
  Object.assign(state, { text: null, words: ["", "", ""], expect: "", ratherThan: "", off: [] }); // The file may have been saved again.
  takeUpModel(saved.model);
} else {
  watchServer();
}
update();
onNavigation();
