// The Tests section: a list to search, filter and sort, beside the details of the selected test.

/** The text that a search matches: the test's id and its messages. @param {Test} test */
function searchTextOf(test) {
  const { id, details } = test;
  const attempts = details ? [details.last, ...details.earlier.map(({ what }) => what)] : [];
  return (test.searchText ??= [id, ...attempts.map(({ message }) => message)].join('\n').toLowerCase());
}

/** @param {Test} test @param {string} kind */
const isOfKind = (test, kind) =>
  test.kind === kind || (kind === 'quarantined' && test.details?.quarantined === true);

/** @param {Test} test @param {boolean} showsSuite */
function rowOf(test, showsSuite) {
  // The file has an element of its own, so that a narrow row shortens the file before the name.
  const split = test.id.indexOf('::') < 0 ? 0 : test.id.indexOf('::') + 2;
  const row = el(
    'div',
    'row',
    verdictOf(test),
    el('span', 'id', el('span', 'dim', test.id.slice(0, split)), el('span', '', test.id.slice(split))),
    quarantineTagOf(test),
    showsSuite && el('span', 'suite dim', test.suite.title),
    el('span', 'time', formatDuration(test.duration)),
  );
  row.title = test.id;
  return row;
}

/**
 * Fills the section. Returns a function that selects a test, clearing any filter that hides it.
 * @param {Suite[]} suites @param {Test[]} tests
 */
function showTests(suites, tests) {
  const search = /** @type {HTMLInputElement} */ (byId('search'));
  const suite = /** @type {HTMLSelectElement} */ (byId('suite'));
  const order = /** @type {HTMLSelectElement} */ (byId('order'));
  const byKind = groupBy(tests, (test) => test.kind);
  const mostSevereFirst = KINDS.flatMap((kind) => byKind.get(kind) ?? []);
  /** @type {Test[] | undefined} */
  let slowestFirst;

  /** @type {List<Test>} */
  const list = new List(byId('list'), (test) => rowOf(test, suites.length > 1), (test) => {
    const nothing = el('p', 'dim', tests.length ? 'No test matches.' : 'No tests ran.');
    byId('details').replaceChildren(...(test ? nonEmpty(detailsOf(test)) : [nothing]));
    byId('details').scrollTop = 0;
  });

  const chips = KINDS.flatMap((kind) => {
    const count = tests.reduce((sum, test) => sum + Number(isOfKind(test, kind)), 0);
    const chip = el('button', kind, el('b', '', formatCount(count)), ` ${kind}`);
    chip.value = kind;
    chip.ariaPressed = 'false';
    chip.onclick = () => {
      chip.ariaPressed = String(chip.ariaPressed !== 'true');
      update();
    };
    return count ? [chip] : [];
  });

  function update() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const kinds = chips.filter((chip) => chip.ariaPressed === 'true').map((chip) => chip.value);
    const chosen = suites[suite.selectedIndex - 1];
    const ordered = order.value === 'duration'
      ? (slowestFirst ??= tests.toSorted((a, b) => b.duration - a.duration))
      : mostSevereFirst;
    list.show(ordered.filter((test) =>
      (!chosen || test.suite === chosen) &&
      (!kinds.length || kinds.some((kind) => isOfKind(test, kind))) &&
      words.every((word) => searchTextOf(test).includes(word))));
    byId('shown').textContent = `${formatCount(list.items.length)} of ${formatCount(tests.length)} shown`;
  }

  byId('kinds').append(...chips);
  suites.forEach(({ title }, index) => suite.add(new Option(title, String(index))));
  suite.hidden = suites.length < 2;
  search.oninput = update;
  for (const menu of [suite, order]) menu.onchange = update;
  search.onkeydown = (event) => {
    if (event.isComposing || (event.key !== 'ArrowDown' && event.key !== 'Enter')) return;
    event.preventDefault();
    list.box.focus();
  };
  document.onkeydown = (event) => {
    if (event.key !== '/' || event.target === search) return;
    event.preventDefault();
    search.focus();
    search.select();
  };
  update();

  return (/** @type {Test} */ test) => {
    if (!list.items.includes(test)) {
      search.value = '';
      suite.value = '';
      for (const chip of chips) chip.ariaPressed = 'false';
      update();
    }
    list.select(list.items.indexOf(test));
    list.box.focus();
  };
}
