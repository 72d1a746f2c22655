// The page's simple sections: the header with the verdict, the suites, the coverage and the logs.

/** How many warnings the header repeats. Every warning is also shown with its suite. */
const WARNINGS_ON_TOP = 3;

/** @param {Run} run @param {Test[]} tests @returns {Child[]} */
function headerOf(run, tests) {
  const byKind = groupBy(tests, (test) => test.kind);
  const shares = KINDS.filter((kind) => byKind.has(kind)).map((kind) => {
    const share = el('i', kind);
    share.style.flexGrow = String(byKind.get(kind)?.length);
    return share;
  });
  const facts = nonEmpty([
    formatDuration(run.duration),
    run.coverage?.total,
    run.parts.length > 0 && `${run.parts.length} merged`,
    run.commit?.slice(0, 10),
    run.base && `base ${run.base.slice(0, 10)}`,
    run.started !== undefined && new Date(run.started * 1000).toLocaleString(),
  ]);
  const title = el('h1', '', el('b', `toned ${run.status}`, run.status), ` ${run.counts}`);
  const warnings = run.suites.flatMap((suite) => suite.warnings);
  const packages = run.suites.filter((suite) => suite.changed_packages.length > 0).map((suite) =>
    `Packages that differ from the last green run of ${suite.title}: ${suite.changed_packages.join(', ')}`);
  const more = warnings.length - WARNINGS_ON_TOP;
  return [
    el('div', 'headline', title, el('p', 'dim', facts.join(' · '))),
    shares.length > 0 && el('div', 'shares', ...shares),
    note(run.status, run.reason),
    note('warning', [...run.warnings, ...packages].join('\n')),
    ...warnings.slice(0, WARNINGS_ON_TOP).map((text) => note('warning', text)),
    more > 0 && el('p', 'dim', `And ${formatCount(more)} more under Suites.`),
  ];
}

/** @param {Suite} suite */
function suiteOf(suite) {
  const gpusByModel = groupBy(suite.gpus, (gpu) => nonEmpty([
    gpu.name ?? 'GPU',
    gpu.total_memory !== undefined && formatBytes(gpu.total_memory),
    gpu.compute_capability && `compute capability ${gpu.compute_capability}`,
    gpu.driver_version && `driver ${gpu.driver_version}`,
  ]).join(', '));
  const facts = [
    ...suite.versions.map(({ name, version, verified }) => `${name} ${version}${verified ? ' (verified)' : ''}`),
    ...[...gpusByModel].map(([model, gpus]) => `${gpus.length} × ${model}`),
  ];
  const headline = el(
    'div',
    'headline',
    tag(suite.status),
    el('b', '', suite.title),
    suite.shard && el('span', 'dim', `shard ${suite.shard}`),
    el('span', '', suite.counts),
    el('p', 'dim', formatDuration(suite.duration)),
  );
  return el(
    'div',
    'entry',
    headline,
    facts.length > 0 && factsOf(...facts),
    note(suite.status, suite.reason),
    ...suite.gpus.map((gpu) => note('failed', gpu.fault && `GPU ${gpu.index}: ${gpu.fault}`)),
    note('warning', suite.warnings.join('\n\n')),
  );
}

/** @param {Coverage} coverage */
function coverageOf({ total, too_low, changed, missed, unmeasured, missing, remarks }) {
  const lines = missed.map(([path, ranges]) => `${path}: ${ranges}`).join('\n');
  return el(
    'div',
    'card entry',
    el('p', too_low ? 'toned failed' : '', total),
    missing.length > 0 && el('p', 'dim', 'What is missing:'),
    missing.length > 0 && el('pre', '', missing.join('\n')),
    ...remarks.map((text) => note('warning', text)),
    changed && el('p', '', changed),
    lines && el('p', 'dim', 'Changed lines that never ran:'),
    lines && el('pre', '', lines),
    unmeasured.length > 0 && el('p', 'dim', 'Changed files that were not measured:'),
    unmeasured.length > 0 && el('pre', '', unmeasured.join('\n')),
  );
}

/** @param {Data} data @returns {Child[]} */
function logsOf({ run, logs }) {
  const folds = logs.files.map(({ name, bytes, modified, text }) => {
    // A run replaces only the logs of the suites that it ran, so others may be from an earlier run.
    // Some file systems round modification times to 2 s.
    const isOld = !run.parts.length && modified !== null && modified + 2 < (run.started ?? 0);
    const warning = isOld && tag('warning', 'older than this run');
    const part = run.parts.find(({ folder }) => name.split(/[\\/]/, 1)[0] === folder);
    const title = part ? `${part.name}: ${name.split(/[\\/]/).at(-1)}` : name;
    const summary = [el('b', '', title), el('span', 'dim', formatBytes(bytes)), warning];
    return fold('card', summary, () => [el('pre', '', text)]);
  });
  return [...folds, logs.omitted > 0 && el('p', 'dim', `${formatCount(logs.omitted)} more are not in this page.`)];
}

/** Opens a log at the first entry of a test. @param {number} index @param {string} id */
function showInLog(index, id) {
  const card = byId('logs').querySelectorAll('details')[index];
  card.open = true;
  card.dispatchEvent(new Event('toggle'));
  const pre = card.querySelector('pre');
  const text = pre?.textContent ?? '';
  const at = [' (', ':', '\n'].map((after) => text.indexOf(` ${id}${after}`) + 1).find(Boolean);
  const mark = at ? el('mark', '', id) : undefined;
  if (at && mark) pre?.replaceChildren(text.slice(0, at), mark, text.slice(at + id.length));
  card.querySelector('summary')?.focus();
  (mark ?? card).scrollIntoView({ block: 'center' });
}
