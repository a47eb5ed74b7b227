// The text: what was typed, the tokens added to it, and the history that Ctrl+Z goes back through.
//
// A browser's own history of a text box is wrong once a script has written in it, so this is ours.

const edits = { undone: [], done: [], isInWord: false };

/** `shown` is the prompt with the added tokens, and `starts` says where each of those begins in it. */
const typed = (prompt) => ({ prompt, added: [], starts: [], shown: prompt });
const currentText = () => state.text ?? typed(state.model?.prompt ?? "");

/** The letters of a word are one edit, as is all that an input method composes. */
function onTyping({ target, inputType, data, isComposing }) {
  const isInWord = isComposing || (inputType === "insertText" && /^\S$/u.test(data));
  const goesOn = edits.isInWord && (isInWord || /Composition/.test(inputType));
  state.draws = 0;
  changeText(typed(target.value), goesOn);
  edits.isInWord = isInWord;
}

function changeText(text, joinsLastEdit = false) {
  if (!joinsLastEdit) edits.done.push(currentText());
  Object.assign(edits, { undone: [], isInWord: false });
  choose({ text });
}

/** A token may only follow the text that its probability was worked out for. */
function addToken(id) {
  if (!state.pass) return;
  const text = currentText();
  changeText({ ...text, added: [...text.added, id], starts: [...text.starts, text.shown.length] });
}

function removeToken() {
  const { prompt, added, starts, shown } = currentText();
  if (state.draws) choose({ draws: state.draws - 1 });
  else if (added.length) changeText({ prompt, added: added.slice(0, -1), starts: starts.slice(0, -1), shown: shown.slice(0, starts.at(-1)) });
}

/** Draws that still wait for the model are the latest edits, so they are undone first. */
function travel(forwards) {
  if (state.draws) {
    if (!forwards) choose({ draws: state.draws - 1 });
    return;
  }
  const [from, to] = forwards ? [edits.undone, edits.done] : [edits.done, edits.undone];
  edits.isInWord = false;
  if (!from.length) return;
  to.push(currentText());
  choose({ text: from.pop() });
}

function forgetIds() {
  const plain = ({ shown }) => typed(shown);
  state.text &&= plain(state.text);
  Object.assign(edits, { done: edits.done.map(plain), undone: edits.undone.map(plain) });
}

function drawPrompt() {
  const value = currentText().shown.replace(/\r\n?/g, "\n"); // as a text box holds line ends
  if (byId("prompt").value !== value) Object.assign(byId("prompt"), { value, scrollTop: 1e6 });
}

function listenToPrompt() {
  byId("prompt").readOnly = Boolean(saved);
  byId("prompt").addEventListener("input", onTyping);
  byId("prompt").addEventListener("beforeinput", (event) => {
    if (!event.inputType.startsWith("history")) return; // from the Edit menu
    event.preventDefault();
    travel(event.inputType === "historyRedo");
  });
  addEventListener("keydown", (event) => {
    const key = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
    const isRedo = (key === "z" && event.shiftKey) || (key === "y" && event.ctrlKey);
    if ((key !== "z" && !isRedo) || event.isComposing || event.target.matches("main :is(textarea, input:not([type]))")) return;
    event.preventDefault();
    travel(isRedo);
  });
}
