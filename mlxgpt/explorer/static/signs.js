// Explain the signs in tokens' names, under each figure that has them.

const SIGNS = {
  fraction: /[^)][¼⅓½⅔¾]/,
  unsettled: /…\)[¼⅓½⅔¾]/,
  byte: /\\x[0-9a-f]{2}/,
  replacement: /\ufffd/,
};

function explainSigns(id, texts) {
  const found = Object.keys(SIGNS).filter((sign) => texts.some((text) => SIGNS[sign].test(text)));
  fill(`${id}-signs`, found.map((sign) => state.say.signs[sign]).join(" "));
}

const labelsOf = (tokens) => tokens.map(({ label }) => label);
