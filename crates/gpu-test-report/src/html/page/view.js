// What the list shows, which is kept in the page's address so that a link leads to the same view.

/**
 * @typedef {object} View
 * @property {string} search
 * @property {string[]} kinds
 * @property {string} suite The title of the only suite to list.
 * @property {string} order
 * @property {string} group The number of the only group of failures to list.
 * @property {string} test The selected test, as `keyOf` names it.
 */

/** @param {Test} test */
const keyOf = ({ suite, id, details }) => nonEmpty([suite.title, id, details?.call?.toString()]).join(' ');

/** @returns {View} */
function readView() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const [search, suite, order, group, test] =
    ['search', 'suite', 'order', 'group', 'test'].map((name) => fields.get(name) ?? '');
  return { search, kinds: fields.getAll('kinds'), suite, order, group, test };
}

/** @param {View} view */
function writeView(view) {
  const fields = Object.entries(view).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  try {
    history.replaceState(null, '', `#${new URLSearchParams(fields.filter(([, value]) => value))}`);
  } catch {
    // Some hosts show a report in a sandbox that has no history.
  }
}
