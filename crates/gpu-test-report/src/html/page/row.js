// One row of the list of tests.

/**
 * Returns a function that makes a test's row, which may stand for `others` with the same cause.
 * @param {Suite[]} suites @param {Test[]} tests
 */
function rowMaker(suites, tests) {
  const idOf = idShortener(tests);
  const sharedBySuites = sharedWordsOf(suites.map(({ title }) => title));
  return (/** @type {Test} */ test, /** @type {number} */ others) => {
    const { details } = test;
    const failure = details?.flaky ? details.earlier[0]?.what : details?.last;
    const row = el(
      'div',
      'row',
      el('span', 'tags', verdictOf(test), quarantineTagOf(test), baseTagOf(test, true)),
      idOf(test.id),
      el(
        'span',
        'more',
        suites.length > 1 && shortened('suite', test.suite.title, sharedBySuites),
        others > 0 && el('b', 'others', `and ${formatCount(others)} more`),
        el('span', 'message dim', failure?.message?.split('\n', 1)[0]),
      ),
      el('span', 'time', formatDuration(totalTimeOf(test))),
    );
    row.title = test.id;
    return row;
  };
}
