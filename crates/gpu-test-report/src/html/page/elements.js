// Builds DOM elements and formats numbers. A string always becomes a text node, never markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * Drops the falsy children, so that a caller can write `condition && child`.
 * @param {Child[]} children @returns {(Node | string)[]}
 */
const nonEmpty = (children) => children.flatMap((child) => (child ? [child] : []));

/**
 * @template {keyof HTMLElementTagNameMap} Name
 * @param {Name} name @param {string} classes @param {...Child} children
 */
function el(name, classes, ...children) {
  const element = document.createElement(name);
  if (classes) element.className = classes;
  element.append(...nonEmpty(children));
  return element;
}

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * A small coloured label. A tone is a class in report.css that sets the colour, such as `failed`.
 * @param {string} tone @param {string} [text]
 */
const tag = (tone, text = tone) => el('span', `tag ${tone}`, text);

/** @param {string} text @param {() => void} onClick */
function button(text, onClick) {
  const element = el('button', '', text);
  element.onclick = onClick;
  return element;
}

/** A coloured block of text, or nothing without text. @param {string} tone @param {string} [text] */
const note = (tone, text) => text && el('pre', `note ${tone}`, text);

/**
 * A collapsible element. Its content is built only when it is first opened.
 * @param {string} classes @param {Child[]} summary @param {() => Child[]} content
 */
function fold(classes, summary, content, isOpen = false) {
  const element = el('details', classes, el('summary', '', ...summary));
  const fill = () => element.append(...nonEmpty(content()));
  if (isOpen) fill();
  else element.addEventListener('toggle', fill, { once: true });
  element.open = isOpen;
  return element;
}

/** @param {number} seconds */
function formatDuration(seconds) {
  const whole = Math.round(seconds);
  /** @param {number} count */
  const twoDigits = (count) => String(Math.floor(count) % 60).padStart(2, '0');
  if (seconds < 9.995) return `${seconds.toFixed(2)}s`;
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m${twoDigits(whole)}s`;
  return `${Math.floor(whole / 3600)}h${twoDigits(whole / 60)}m`;
}

/** @param {number} bytes */
function formatBytes(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${['B', 'KiB', 'MiB', 'GiB'][power]}`;
}

/** @param {number} count */
const formatCount = (count) => count.toLocaleString('en');

/** @param {number} share */
const formatPercent = (share) => `${Math.round(share * 100)}%`;

/** A line of short facts. @param {...Child} facts */
const factsOf = (...facts) => el('div', 'facts', ...nonEmpty(facts).map((fact) => el('span', '', fact)));
