// The types of the JSON that data.rs embeds in the page, and the tests unpacked from that JSON.
// mod.rs concatenates all the scripts in this folder, so they share one scope.

/**
 * @typedef {{name: string, part?: number, start: number, duration: number}} Step
 * @typedef {{index: number, visible_as?: string, name?: string, uuid?: string, total_memory?: number,
 *   compute_capability?: string, driver_version?: string, fault?: string}} Gpu
 * @typedef {{name: string, folder?: string, status: string, duration: number, gpus: Gpu[]}} Part
 *   One of the results folders that a merged report was made from.
 * @typedef {{number: number, part?: number, number_in_part?: number, start: number, duration: number,
 *   gpus: string[], peak_gpu_memory?: number, voided?: {test: string, duration: number}}} WorkerRecord
 * @typedef {{title: string, shard?: string, status: string, reason?: string, counts: string,
 *   log: string, changed_packages: string[],
 *   start: number, duration: number, warnings: string[], workers: WorkerRecord[], gpus: Gpu[],
 *   versions: {name: string, version: string, verified?: true}[]}} Suite
 * @typedef {{total: string, too_low?: true, changed?: string, missed: [string, string][],
 *   unmeasured: string[], missing: string[], remarks: string[]}} Coverage
 * @typedef {{status: string, reason?: string, counts: string, commit?: string, started?: number,
 *   base?: string, warnings: string[],
 *   duration: number, parts: Part[], steps: Step[], suites: Suite[], coverage?: Coverage}} Run
 * @typedef {{outcome: string, cause?: string, message?: string, traceback?: string, output?: string,
 *   file?: string, line?: number, properties?: [string, string][], cut?: true}} Attempt
 * @typedef {{start?: number | null, duration: number, worker?: number | null}} Timing
 * @typedef {{last: Attempt, earlier: {when: Timing, what: Attempt}[], attempts: number, call?: number,
 *   flaky?: true, quarantined?: true, remark?: string, rerun?: string, part?: number, group?: number,
 *   on_base?: string, label?: string, base_message?: string, newly_skipped?: true,
 *   suspicions?: string[]}} Details
 *   Everything about a test that its row does not hold. A test that simply passed has none.
 *   Tests with one cause of failure have the same `group`, and the most pressing group has the least.
 * @typedef {[number, string, string, number | null, number, number | null, number | null]} Row
 *   One test, in compact form. `unpackTests` names the fields.
 * @typedef {{name: string, bytes: number, modified: number | null, text: string}} Log
 * @typedef {{run: Run, rows: Row[][], details: Details[], logs: {files: Log[], omitted: number}}} Data
 * @typedef {Timing & {id: string, suite: Suite, outcome: string, kind: string, details?: Details,
 *   searchText?: string}} Test
 */

/** The categories that tests are listed and filtered by, most severe first. */
const KINDS = [
  'failed', 'error', 'unfinished', 'flaky', 'quarantined', 'newly-skipped', 'xpassed', 'passed',
  'xfailed', 'skipped',
];

/** @param {string} outcome */
const isFailure = (outcome) => outcome === 'failed' || outcome === 'error';

/** @param {string} outcome @param {Details} [details] */
function kindOf(outcome, details) {
  if (details?.quarantined && isFailure(outcome)) return 'quarantined';
  if (details?.newly_skipped) return 'newly-skipped';
  return details?.flaky ? 'flaky' : outcome;
}

/**
 * Expands the rows into tests. A row holds only the end of its id, and the length of the prefix
 * that the id shares with the id of the row before.
 * @param {Data} data @returns {Test[]}
 */
function unpackTests(data) {
  return data.run.suites.flatMap((suite, index) => {
    let id = '';
    return data.rows[index].map(([prefixLength, suffix, outcome, start, duration, worker, detailsIndex]) => {
      id = id.slice(0, prefixLength) + suffix;
      const details = detailsIndex === null ? undefined : data.details[detailsIndex];
      return { id, suite, outcome, kind: kindOf(outcome, details), start, duration, worker, details };
    });
  });
}

/** The seconds of all of a test's attempts. @param {Test} test */
const totalTimeOf = ({ duration, details }) =>
  (details?.earlier ?? []).reduce((sum, { when }) => sum + when.duration, duration);

/** @template T, K @param {Iterable<T>} items @param {(item: T) => K} keyOf */
function groupBy(items, keyOf) {
  /** @type {Map<K, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key)?.push(item);
  }
  return groups;
}
