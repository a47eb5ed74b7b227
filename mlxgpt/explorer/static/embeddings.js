// Step 2: the map of the embeddings, and the search for neighbours and analogies.

const WORD_FIELDS = ["word", "minus", "plus"].map(byId);
const MOST_MARKS = 16; // of the prompt's tokens on the map: the chosen one, then the latest

const embeddingOf = (position) => rowOf(state.pass.embeddings, position);

/** The three boxes' words. A whole sum, such as "king - man + woman", may be typed in the first. */
function boxWords() {
  const [first, ...rest] = state.words.map((word) => word.id ?? word);
  if (typeof first !== "string" || rest.some((word) => word !== "")) return [first, ...rest];
  // A hyphen inside a word is a minus only if the text also has a plus between two words.
  const signs = /[^\s+＋]\s*[+＋]\s*[^\s+＋]/.test(first) ? /([-−－+＋])/ : /\s+([-−－+＋])(?:\s+|$)/;
  const [start, ...terms] = first.split(signs).map((term) => term.trim());
  const after = (sign) => terms.find((_, at) => at % 2 && sign.test(terms[at - 1])) ?? "";
  return start && terms.length && terms.length <= 4 ? [start, after(/[-−－]/), after(/[+＋]/)] : [first, "", ""];
}

/** One word, or three for an analogy. A token that was clicked is asked for by its id. */
function askedWords() {
  const words = boxWords();
  return (words.includes("") ? words.slice(0, 1) : words).filter((word) => word !== "");
}

const isAnalogyBegun = () => boxWords().includes("") && boxWords().slice(1).some(Boolean);

function drawWordBoxes() {
  WORD_FIELDS.forEach((field, index) => {
    const word = state.words[index];
    if (field.value !== (word.label ?? word)) field.value = word.label ?? word;
  });
  write("unfinished-analogy", isAnalogyBegun() ? state.say.unfinishedAnalogy : "");
}

function drawEmbeddings() {
  const hasFocus = () => byId("embeddings").contains(document.activeElement);
  const hadFocus = hasFocus();
  (state.map.words ? drawAnswer : drawOverview)(state.map);
  if (hadFocus && !hasFocus()) byId("nearest").querySelector("button:enabled").focus({ preventScroll: true });
}

/** The server gives the plane, so the prompt's tokens can be placed without asking it again. */
function drawOverview({ dots, plane }) {
  const { pass, model, say } = state;
  const marks = pass.tokens.map(({ id, label }, position) => {
    const vector = embeddingOf(position);
    const along = (axis) => sum(vector.map((value, index) => value * plane.values[2 * index + axis]));
    return { id, label, at: [0, 1].map((axis) => along(axis) / Math.hypot(...vector)), colour: "--blue" };
  });
  marks.reverse().unshift({ ...marks.at(-1 - state.position), colour: "--amber" });
  const distinct = (tokens) => tokens.filter(({ id }, at) => at === tokens.findIndex((other) => other.id === id));
  drawMap({ dots: dots.values, marks: distinct(marks).slice(0, MOST_MARKS), named: true });
  fill("map-caption", say.wholeMap(model.width));
  fill("nearest",
    html("p", { class: "caption" }, saved ? say.savedSearchHint : say.searchHint),
    html("div", { class: "chips" }, distinct(pass.tokens).map(tokenButton)));
  fill("containing");
  explainSigns("embeddings", labelsOf(pass.tokens));
}

function drawAnswer({ dots, words, sum: landing, nearest, containing }) {
  const { say } = state;
  const isWord = ({ id }) => words.some(({ ids }) => ids.length === 1 && ids[0] === id);
  const marks = [
    ...words.map((word) => ({ label: word.name, at: word.at, colour: "--amber" })),
    ...nearest.filter((near) => !isWord(near)).map((near) => ({ ...near, colour: "--blue" })),
  ];
  const isAnalogy = words.length === 3;
  const arrows = isAnalogy ? [[words[1].at, words[0].at], [words[2].at, landing]] : [];
  drawMap({ dots: dots.values, marks, arrows, ring: isAnalogy && landing, evenly: isAnalogy });
  fill("map-caption", isAnalogy ? say.analogyMap : say.facingMap);

  const names = words.map(({ name }) => name);
  const rows = nearest.map((near, rank) =>
    html("button", { id: `near-${rank}`, class: near.input ? "row input" : "row", disabled: Boolean(saved), on: { click: () => lookUp(near) } },
      tokenName(near.label),
      near.input ? html("small", {}, say.input) : bar(near.cosine),
      figure(signed(near.cosine))));
  fill("nearest",
    words.filter(({ ids }) => ids.length > 1).map(({ name, labels }) =>
      html("p", { class: "caption" }, say.severalTokens(name, labels.length, shorten(labels.join(" | "), 60)))),
    html("div", { class: "row heading" }, html("span", {}, say.nearest(isAnalogy ? `${names[0]} − ${names[1]} + ${names[2]}` : names[0])), figure(say.cosine)),
    rows,
    html("p", {}, html("button", { id: "whole-map", on: { click: () => lookUp(null) } }, say.wholeMapAgain)));
  const others = containing.filter((token) => !isWord(token));
  fill("containing", others.length > 0 && html("span", { class: "caption" }, say.containing), others.map(tokenButton));
  explainSigns("embeddings", [...names, ...labelsOf([...nearest, ...others])]);
}

function tokenButton(token) {
  return html("button", { id: `look-up-${token.id}`, on: { click: () => lookUp(token) } }, tokenName(token.label));
}

/** Ask by id, because a token's text may be split in another way, or be no text at all. */
function lookUp(token) {
  choose({ words: [token ? { id: token.id, label: token.label } : "", "", ""] });
}

function listenToEmbeddings() {
  if (saved) byId("search").hidden = true;
  WORD_FIELDS.forEach((field, index) => field.addEventListener("input", () =>
    choose({ words: state.words.map((word, at) => (at === index ? field.value : word)) })));
  byId("map").addEventListener("mousemove", (event) => (event.target.title = targetNear(event)?.label ?? ""));
  byId("map").addEventListener("click", (event) => {
    const target = targetNear(event);
    if (target && state.map && (!saved || savedHalf(state.trained).maps[target.id])) lookUp(target);
  });
}
