// The Tests section: a list to search, filter and sort, beside the details of the selected test.

/** The text that a search matches. @param {Test} test */
function searchTextOf(test) {
  const { id, suite, kind, outcome, details } = test;
  const attempts = details ? [details.last, ...details.earlier.map(({ what }) => what)] : [];
  const ofAttempts = attempts.flatMap(({ cause, message }) => [cause, message]);
  const texts = [id, suite.title, kind, outcome, details?.label, ...ofAttempts];
  return (test.searchText ??= texts.join('\n').toLowerCase());
}

/** @param {Test} test @param {string} kind */
const isOfKind = (test, kind) =>
  test.kind === kind || (kind === 'quarantined' && test.details?.quarantined === true);

/** Tests with a cause of failure come first, by their groups. @param {Test[]} tests */
function bySeverity(tests) {
  const byKind = groupBy(tests, (test) => test.kind);
  const rank = (/** @type {Test} */ test) => test.details?.group ?? tests.length;
  return KINDS.flatMap((kind) => byKind.get(kind) ?? []).sort((a, b) => rank(a) - rank(b));
}

/** @param {Test[]} tests @param {View} view */
function matching(tests, { search, kinds, suite, group }) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return tests.filter((test) =>
    (!suite || test.suite.title === suite) &&
    (!group || String(test.details?.group) === group) &&
    (!kinds.length || kinds.some((kind) => isOfKind(test, kind))) &&
    words.every((word) => searchTextOf(test).includes(word)));
}

/** @param {HTMLInputElement} search @param {HTMLElement} list */
function addShortcuts(search, list) {
  search.onkeydown = (event) => {
    if (event.isComposing || (event.key !== 'ArrowDown' && event.key !== 'Enter')) return;
    event.preventDefault();
    list.focus();
  };
  document.onkeydown = (event) => {
    if (event.key !== '/' || event.target === search) return;
    event.preventDefault();
    search.focus();
    search.select();
  };
}

/**
 * Fills the section. Returns a function that selects a test, clearing any filter that hides it.
 * @param {Data} data @param {Test[]} tests
 */
function showTests(data, tests) {
  const { suites } = data.run;
  const search = /** @type {HTMLInputElement} */ (byId('search'));
  const suite = /** @type {HTMLSelectElement} */ (byId('suite'));
  const order = /** @type {HTMLSelectElement} */ (byId('order'));
  const mostSevereFirst = bySeverity(tests);
  const groups = groupBy(tests, (test) => test.details?.group);
  const rowOf = rowMaker(suites, tests);
  /** @type {Test[] | undefined} */
  let slowestFirst;
  let view = readView();
  /** For each listed test, how many others with its cause are not listed. @type {Map<Test, number>} */
  let unlisted = new Map();

  /** @type {List<Test>} */
  const list = new List(byId('list'), (test) => rowOf(test, unlisted.get(test) ?? 0), (test) => {
    const group = test?.details?.group;
    const size = group === undefined || view.group ? 0 : groups.get(group)?.length ?? 0;
    const listAll = size > 1 && button(`List all ${formatCount(size)} with this cause`, () =>
      update({ search: '', kinds: [], suite: '', group: String(group) }));
    const nothing = el('p', 'dim', tests.length ? 'No test matches.' : 'No tests ran.');
    byId('details').replaceChildren(...(test ? nonEmpty(detailsOf(test, data, listAll)) : [nothing]));
    byId('details').scrollTop = 0;
    view.test = test ? keyOf(test) : '';
    writeView(view);
  });

  const chips = KINDS.filter((kind) => tests.some((test) => isOfKind(test, kind))).map((kind) => {
    const others = () => view.kinds.filter((other) => other !== kind);
    const chip = button('', () => update({ kinds: view.kinds.includes(kind) ? others() : [...others(), kind] }));
    chip.className = chip.value = kind;
    return chip;
  });

  function showControls() {
    search.value = view.search;
    suite.value = view.suite;
    order.value = view.order;
    byId('ungroup').hidden = !view.group;
    const ofSuite = matching(tests, { ...view, search: '', kinds: [], group: '' });
    for (const chip of chips) {
      const count = ofSuite.reduce((sum, test) => sum + Number(isOfKind(test, chip.value)), 0);
      chip.replaceChildren(el('b', '', formatCount(count)), ` ${chip.value.replace('-', ' ')}`);
      chip.ariaPressed = String(view.kinds.includes(chip.value));
    }
  }

  /** @param {Partial<View>} changes The first test is selected, unless these name another. */
  function update(changes) {
    view = { ...view, test: '', ...changes };
    showControls();
    const ordered = view.order
      ? (slowestFirst ??= tests.toSorted((a, b) => totalTimeOf(b) - totalTimeOf(a)))
      : mostSevereFirst;
    const found = matching(ordered, view);
    const wanted = view.test ? found.find((test) => keyOf(test) === view.test) : undefined;
    const showsEach = view.order || view.group || view.search.trim();
    const causes = [...groupBy(found, (test) => (showsEach ? test : test.details?.group ?? test)).values()];
    unlisted = new Map(causes.map((some) => [wanted && some.includes(wanted) ? wanted : some[0], some.length - 1]));
    const listed = [...unlisted.keys()];
    list.show(listed, wanted ? listed.indexOf(wanted) : 0);
    const rows = listed.length < found.length ? `, in ${formatCount(listed.length)} rows` : '';
    byId('shown').textContent = `${formatCount(found.length)} of ${formatCount(tests.length)} shown${rows}`;
  }

  byId('kinds').append(...chips);
  for (const { title } of suites) suite.add(new Option(title, title));
  suite.hidden = suites.length < 2;
  search.oninput = () => update({ search: search.value });
  suite.onchange = () => update({ suite: suite.value });
  order.onchange = () => update({ order: order.value });
  byId('ungroup').onclick = () => update({ group: '' });
  window.onhashchange = () => update(readView());
  addShortcuts(search, list.box);
  update(view);

  return (/** @type {Test} */ test) => {
    const filters = matching([test], view).length ? {} : { search: '', kinds: [], suite: '', group: '' };
    update({ ...filters, test: keyOf(test) });
    list.box.focus();
  };
}
