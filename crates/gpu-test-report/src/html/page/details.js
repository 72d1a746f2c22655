// The pane beside the list, which shows the details of the selected test.

/** A label with the test's outcome, or with the cause of its failure. @param {Test} test */
function verdictOf({ kind, details }) {
  return tag(kind, (isFailure(kind) && details?.last.cause) || kind.replace('newly-', ''));
}

/** A label for a quarantined test, unless `verdictOf` already says so. @param {Test} test */
function quarantineTagOf({ kind, details }) {
  return details?.quarantined && kind !== 'quarantined' && tag('quarantined');
}

/** A label with the test's result on the base. @param {Test} test @param {boolean} isBrief */
function baseTagOf({ details }, isBrief) {
  /** @type {Record<string, [string, string]>} */
  const looks = { passes: ['failed', 'new'], differs: ['warning', 'differs'], fails: ['skipped', 'on base too'] };
  const [tone, brief] = looks[details?.on_base ?? ''] ?? ['warning', 'new'];
  return details?.label && tag(tone, isBrief ? brief : details.label);
}

/** Where an attempt ran, and for how long. @param {Timing} when @param {Suite} suite @returns {Child[]} */
function circumstancesOf(when, suite) {
  const worker = suite.workers.find(({ number }) => number === when.worker);
  return [
    formatDuration(when.duration),
    worker && `worker ${worker.number_in_part ?? worker.number}`,
    worker && worker.gpus.length > 0 && `GPU ${worker.gpus.join(', ')}`,
  ];
}

/**
 * `listAll` is the button that lists the other tests with its cause.
 * @param {Test} test @param {Data} data @param {Child} listAll @returns {Child[]}
 */
function detailsOf(test, { run, logs }, listAll) {
  const { details, suite } = test;
  const worker = suite.workers.find(({ number }) => number === test.worker);
  const part = run.parts[details?.part ?? worker?.part ?? -1];
  const { file, line } = details?.last ?? {};
  const facts = factsOf(
    verdictOf(test),
    quarantineTagOf(test),
    test.kind === 'quarantined' && tag(test.outcome),
    baseTagOf(test, false),
    suite.title,
    part && `in ${part.name}`,
    details && details.attempts > 1 && `attempt ${details.attempts}`,
    ...(details?.attempts === 0 ? ['never started'] : circumstancesOf(test, suite)),
    details?.call !== undefined && `call ${details.call}`,
    file && (line ? `${file}:${line}` : file),
  );
  const logName = part ? `${part.folder}/logs/${suite.log}` : suite.log;
  const log = logs.files.findIndex(({ name }) => name.replaceAll('\\', '/') === logName);
  const actions = nonEmpty([listAll, log >= 0 && button('Show in the log', () => showInLog(log, test.id))]);
  const earlier = (details?.earlier ?? []).map(({ when, what }, index) => {
    const where = nonEmpty(circumstancesOf(when, suite)).join(' · ');
    const summary = [`Attempt ${index + 1} `, tag(what.outcome, what.cause), ` ${where}`];
    return fold('', summary, () => attemptOf(what), index === 0 && !isFailure(test.outcome));
  });
  const [message, ...blocks] = details ? attemptOf(details.last) : [];
  const remarkTone = details?.quarantined ? 'quarantined' : 'flaky';
  return [
    el('h3', '', test.id),
    facts,
    details?.remark && el('p', `toned ${remarkTone}`, `It ${details.remark}.`),
    message,
    ...block('On the base', [details?.base_message]),
    ...block('Suspects, which gpu-test why can check', [details?.suspicions?.join('\n')]),
    details?.rerun && rerunOf(details.rerun),
    actions.length > 0 && el('div', 'actions', ...actions),
    ...blocks,
    ...earlier,
  ];
}

/** @param {string} title @param {Child[]} text */
const block = (title, text) => (text[0] ? [el('h4', '', title), el('pre', '', ...text)] : []);

/**
 * The elements that show one attempt. The first is always the attempt's message.
 * @param {Attempt} attempt @returns {Child[]}
 */
function attemptOf({ outcome, message, traceback, output, properties = [], cut }) {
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
  const copy = button('Copy', async () => {
    // Select the command too, so that it can be copied by hand if the clipboard is not available.
    getSelection()?.selectAllChildren(text);
    await navigator.clipboard?.writeText(command).then(() => (copy.textContent = 'Copied'), () => {});
  });
  copy.title = 'Copy the command that runs it again';
  return el('div', 'rerun', text, copy);
}
