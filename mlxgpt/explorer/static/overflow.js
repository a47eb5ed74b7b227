// Under each box that scrolls, a caption says in which directions there is more. A Mac hides scroll bars.

const scrollers = [...document.querySelectorAll(".scroll")];

function hiddenSides(frame) {
  const [outer, inner] = [frame, frame.firstElementChild].map((element) => element?.getBoundingClientRect());
  if (!inner?.width) return [];
  const [right, bottom] = [outer.left + frame.clientLeft + frame.clientWidth, outer.top + frame.clientTop + frame.clientHeight];
  const beyond = { left: outer.left - inner.left, right: inner.right - right, above: outer.top - inner.top, below: inner.bottom - bottom };
  return Object.keys(beyond).filter((side) => beyond[side] > 2);
}

function markOverflow(frame) {
  const sides = hiddenSides(frame).map((side) => state.say.sides[side]);
  write(`${frame.id}-more`, sides.length ? state.say.scrollForMore(sides) : "");
}

function listenToScrollers() {
  for (const frame of scrollers) {
    frame.after(html("p", { id: `${frame.id}-more`, class: "caption more" }));
    frame.addEventListener("scroll", () => markOverflow(frame));
  }
}
