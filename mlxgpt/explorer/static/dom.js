// Small means of drawing. Text only ever goes in as text nodes, so a token cannot become markup.

const byId = (id) => document.getElementById(id);

/** `on` holds event listeners and `css` style properties. Anything else is an attribute. */
function dress(element, { on = {}, css = {}, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, value);
  }
  for (const [name, value] of Object.entries(css)) element.style.setProperty(name, value);
  for (const [name, listener] of Object.entries(on)) element.addEventListener(name, listener);
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const html = (tag, settings = {}, ...children) => dress(document.createElement(tag), settings, children);
const svg = (tag, settings = {}, ...children) =>
  dress(document.createElementNS("http://www.w3.org/2000/svg", tag), settings, children);

/** Replace an element's content, without taking the focus from someone who uses the keyboard. */
function fill(id, ...children) {
  const focused = byId(id).contains(document.activeElement) && document.activeElement.id;
  byId(id).replaceChildren(...present(children));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

/** Leaves the same words alone, or a screen reader would announce an alert over and over. */
function write(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** The signs for a space, a line end and a part of a character are fainter than the text. */
function tokenName(label) {
  const pieces = label.split(/(\\[\\nrt]|[␣□¼⅓½⅔¾]+)/);
  return html("span", { class: "token", title: label },
    pieces.map((piece, index) => (index % 2 ? html("span", { class: "sign" }, piece) : piece)));
}

const bar = (share) => html("span", { class: "bar", css: { "--share": Math.max(share, 0) } });
const figure = (text) => html("span", { class: "figure" }, text);

function radio(group, key, checked, name, choose) {
  const settings = { type: "radio", name: group, id: `${group}-${key}`, "aria-label": name };
  return html("input", { ...settings, checked, on: { change: choose } });
}

const styles = {}; // Asking the browser each time would make it restyle a half-drawn page.

function readStyles() {
  const root = getComputedStyle(document.documentElement);
  for (const name of ["font-size", "--mono", "--blue", "--amber", "--soft", "--dot", "--card"]) {
    styles[name] = root.getPropertyValue(name);
  }
}

const range = (count) => Array.from({ length: count }, (_, index) => index);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const whole = (number) => number.toLocaleString("en");
const signed = (number, digits = 2) => number.toFixed(digits).replace("-", "−");

function percent(share) {
  if (share > 0 && share < 0.00005) return "<0.01%";
  return `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;
}

/** Small weights matter too, so a tint grows faster than the share that it stands for. */
const strength = (share) => share ** 0.6;
const tint = (share) => ({ "--share": strength(share).toFixed(2) });

function shorten(label, most) {
  const characters = [...label];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : label;
}

const ruler = document.createElement("canvas").getContext("2d");

/** A label cut to fit `room` pixels, and its width. A Japanese character is as wide as two letters. */
function fitted(label, size, room) {
  ruler.font = `700 ${size}px ${styles["--mono"]}`;
  for (let most = Math.min([...label].length, 24); ; most--) {
    const text = shorten(label, most);
    const { width } = ruler.measureText(text);
    if (width <= room || most <= 2) return { text, width };
  }
}

/** The pixels that a canvas has room for, across and down. A hidden one has no limit. */
const roomIn = (canvas) => [canvas.clientWidth, canvas.clientHeight].map((length) => Math.floor((length - 1) * devicePixelRatio)).map((pixels) => (pixels > 0 ? pixels : Infinity));

/** A browser shrinks a picture by dropping rows and columns. Here a pixel keeps the largest of its numbers. */
function shrunk(numbers, width, [across, down]) {
  const height = numbers.length / width;
  const [columns, rows] = [Math.min(width, across), Math.min(height, down)];
  const kept = new Float32Array(columns * rows);
  numbers.forEach((number, index) => {
    const at = Math.floor(Math.floor(index / width) * rows / height) * columns + Math.floor((index % width) * columns / width);
    if (Math.abs(number) > Math.abs(kept[at])) kept[at] = number;
  });
  return [kept, columns];
}

/** Numbers row by row: blue up to 1, and amber down to −1. */
function paint(canvas, rowLength, values, room = roomIn(canvas)) {
  const [numbers, width] = shrunk(values, rowLength, room);
  const [blue, amber] = ["--blue", "--amber"].map((name) => styles[name].match(/\w\w/g).map((hex) => parseInt(hex, 16)));
  const image = new ImageData(width, numbers.length / width);
  const { data } = image;
  for (let index = 0; index < numbers.length; index++) {
    const colour = numbers[index] < 0 ? amber : blue;
    for (let channel = 0; channel < 3; channel++) data[4 * index + channel] = colour[channel];
    data[4 * index + 3] = 255 * Math.abs(numbers[index]);
  }
  Object.assign(canvas, { width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
}
