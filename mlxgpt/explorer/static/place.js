// The reader's place: it stays still while figures change, and the address names it for Back and reload.

let destination = null; // the step that was last gone to, with the scroll position that it gave

const headerHeight = () => document.querySelector("header").offsetHeight;

function goTo(section) {
  if (section) section.scrollIntoView();
  else scrollTo(0, 0);
  destination = section && { section, scrollY };
}

/** Until the reader scrolls. A step whose figures are not drawn yet is too short to be found by position. */
function heldSection() {
  if (destination?.scrollY !== scrollY) destination = null;
  return destination?.section;
}

/** The step that lies just under the header. */
function currentSection() {
  const line = headerHeight() + Math.min(innerHeight / 5, scrollY, 100);
  return heldSection() ?? sections.findLast((section) => section.getBoundingClientRect().top < line) ?? sections[0];
}

/** The header or a step above may change its height. What is being read keeps its place under it. */
function keepingPlace(change) {
  const [held, anchor] = [heldSection(), scrollY > 0 && currentSection()];
  const place = () => (anchor ? anchor.getBoundingClientRect().top - headerHeight() : 0);
  const before = place();
  change();
  document.documentElement.style.setProperty("--covered", `${headerHeight()}px`);
  if (held) goTo(held);
  else if (place() !== before) scrollBy(0, place() - before);
}

function markCurrentStep() {
  const current = currentSection();
  for (const { id } of sections) byId(`${id}-link`).ariaCurrent = id === current.id;
  const hash = scrollY > 0 ? `#${current.id}` : "";
  if (!heldSection() && hash !== location.hash) history.replaceState(null, "", hash || location.href.split("#")[0]);
}

function followAddress() {
  goTo(sections.find(({ id }) => location.hash === `#${id}`));
  markCurrentStep();
}
