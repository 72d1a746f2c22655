// The pane beside the list, which shows the details of the selected test.

/** A label with the test's outcome, or with the cause of its failure. @param {Test} test */
function verdictOf({ kind, details }) {
  return tag(kind, (isFailure(kind) && details?.last.cause) || kind);
}

/** A label for a quarantined test, unless `verdictOf` already says so. @param {Test} test */
function quarantineTagOf({ kind, details }) {
  return details?.quarantined && kind !== 'quarantined' && tag('quarantined');
}

/** @param {Test} test @returns {Child[]} */
function detailsOf(test) {
  const { details, suite } = test;
  const worker = suite.workers.find(({ number }) => number === test.worker);
  const { file, line } = details?.last ?? {};
  const facts = factsOf(
    verdictOf(test),
    quarantineTagOf(test),
    test.kind === 'quarantined' && tag(test.outcome),
    suite.title,
    details?.attempts === 0 ? 'never started' : formatDuration(test.duration),
    details && details.attempts > 1 && `${details.attempts} attempts`,
    details?.call !== undefined && `call ${details.call}`,
    worker && `worker ${worker.number}`,
    worker && worker.gpus.length > 0 && `GPU ${worker.gpus.join(', ')}`,
    file && (line ? `${file}:${line}` : file),
  );
  const earlier = (details?.earlier ?? []).map(({ when, what }, index) => {
    const summary = [`Attempt ${index + 1} `, tag(what.outcome, what.cause), ` ${formatDuration(when.duration)}`];
    return fold('', summary, () => attemptOf(what), index === 0 && !isFailure(test.outcome));
  });
  const [message, ...blocks] = details ? attemptOf(details.last) : [];
  const remarkTone = details?.quarantined ? 'quarantined' : 'flaky';
  const remark = details?.remark && el('p', `toned ${remarkTone}`, `It ${details.remark}.`);
  const rerun = details?.rerun && rerunOf(details.rerun);
  return [el('h3', '', test.id), facts, remark, message, rerun, ...blocks, ...earlier];
}

/**
 * The elements that show one attempt. The first is always the attempt's message.
 * @param {Attempt} attempt @returns {Child[]}
 */
function attemptOf({ outcome, message, traceback, output, properties = [], cut }) {
  /** @param {string} title @param {Child[]} text */
  const block = (title, text) => (text[0] ? [el('h4', '', title), el('pre', '', ...text)] : []);
  // pytest starts the lines of the error itself with an E. Those lines become the odd pieces.
  const pieces = traceback?.split(/^(E {3}.*(?:\nE {3}.*)*)/m).slice(0, 999) ?? [];
  const rest = traceback?.slice(pieces.join('').length);
  const marked = pieces.map((piece, index) => el('span', index % 2 ? 'toned failed' : '', piece));
  return [
    note(outcome, message),
    ...block('Traceback', [...marked, rest]),
    ...block('Output', [output]),
    ...block('Properties', [properties.map((pair) => pair.join(' = ')).join('\n')]),
    cut && el('p', 'dim', 'This page has no room for more details. results.json has them.'),
  ];
}

/** The command that runs a test again, with a button to copy it. @param {string} command */
function rerunOf(command) {
  const text = el('pre', '', command);
  const button = el('button', '', 'Copy');
  button.title = 'Copy the command that runs it again';
  button.onclick = async () => {
    // Select the command too, so that it can be copied by hand if the clipboard is not available.
    getSelection()?.selectAllChildren(text);
    await navigator.clipboard?.writeText(command).then(() => (button.textContent = 'Copied'), () => {});
  };
  return el('div', 'rerun', text, button);
}
