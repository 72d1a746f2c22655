// The spans of time that the timeline draws, in seconds from the start of a run or of a part.

/**
 * @typedef {{start: number, end: number}} Span
 * @typedef {Span & {tone: string, title: string, test?: Test, count?: number, busy?: number}} Bar
 *   A span as it is drawn. One that stands for `count` short ones has the seconds that they were `busy`.
 * @typedef {Bar & {worker: WorkerRecord, suite: Suite, attempts: Bar[], isUnrecorded?: true}} WorkerBar
 *   A worker's lifetime, with a bar for each attempt at a test.
 */

/** @param {Span} a @param {Span} b */
const byStart = (a, b) => a.start - b.start;

/** The seconds that at least one of the spans covers. @param {Span[]} spans */
function secondsCovered(spans) {
  let total = 0;
  let reach = 0;
  for (const { start, end } of spans.toSorted(byStart)) {
    total += Math.max(0, end - Math.max(start, reach));
    reach = Math.max(reach, end);
  }
  return total;
}

/**
 * Arranges spans in as few lanes as possible, with no overlap within a lane.
 * @template {Span} T @param {T[]} spans
 */
function packIntoLanes(spans) {
  // A worker may start just as another ends. Rounding must not make the two overlap.
  const ROUNDING = 1e-5;
  /** @type {T[][]} */
  const lanes = [];
  for (const span of spans.toSorted(byStart)) {
    const free = lanes.find((lane) => lane[lane.length - 1].end <= span.start + ROUNDING);
    if (free) free.push(span);
    else lanes.push([span]);
  }
  return lanes;
}

/**
 * Replaces the bars that are shorter than a slice of `resolution` seconds by one for each slice, so that
 * even a lane of a huge run has few elements. That one is named after the longest of them.
 * @param {Bar[]} bars @param {number} resolution @returns {Bar[]}
 */
function joinShortBars(bars, resolution) {
  const lengthOf = (/** @type {Bar} */ { start, end }) => end - start;
  const short = bars.filter((bar) => lengthOf(bar) < resolution);
  const slices = groupBy(short, ({ start, end }) => Math.floor((start + end) / 2 / resolution));
  const joined = [...slices].map(([slice, some]) => ({
    ...some.reduce((longest, bar) => (lengthOf(bar) > lengthOf(longest) ? bar : longest)),
    start: slice * resolution,
    end: (slice + 1) * resolution,
    count: some.length,
    busy: secondsCovered(some),
  }));
  return [...bars.filter((bar) => lengthOf(bar) >= resolution), ...joined].sort(byStart);
}

/** @param {Suite} suite @param {WorkerRecord} worker @returns {WorkerBar} */
function workerBarOf(suite, worker) {
  const start = suite.start + worker.start;
  const memory = worker.peak_gpu_memory ? `, up to ${formatBytes(worker.peak_gpu_memory)} on GPUs` : '';
  const title = `${suite.title}: worker ${worker.number_in_part ?? worker.number}${memory}`;
  return { start, end: start + worker.duration, tone: 'worker', title, worker, suite, attempts: [] };
}

/** Every worker, with the attempts that it made. @param {Suite[]} suites @param {Test[]} tests */
function workerBarsOf(suites, tests) {
  const bySuite = groupBy(tests, (test) => test.suite);
  return suites.flatMap((suite) => {
    const bars = new Map(suite.workers.map((worker) => [worker.number, workerBarOf(suite, worker)]));
    /** @param {Test} test @param {Timing} when @param {string} tone */
    const addAttempt = (test, when, tone) => {
      const number = when.worker ?? test.worker;
      if (typeof number !== 'number' || typeof when.start !== 'number') return;
      const start = suite.start + when.start;
      const end = start + when.duration;
      // A worker that was alive when the run was killed has no record, and is known only by its tests.
      const guess = { number, start: when.start, duration: 0, gpus: [] };
      const bar = bars.get(number) ?? { ...workerBarOf(suite, guess), isUnrecorded: true };
      if (bar.isUnrecorded) bar.end = Math.max(bar.end, end);
      bar.attempts.push({ start, end, tone, title: test.id, test });
      bars.set(number, bar);
    };
    for (const test of bySuite.get(suite) ?? []) {
      test.details?.earlier.forEach(({ when }) => addAttempt(test, when, 'flaky'));
      addAttempt(test, test, isFailure(test.outcome) || test.outcome === 'unfinished' ? 'failed' : 'passed');
    }
    for (const { worker: { voided }, end, attempts } of bars.values()) {
      if (!voided) continue;
      const test = bySuite.get(suite)?.find(({ id }) => id === voided.test);
      const title = `${voided.test}, which failed for a fault of the GPU`;
      attempts.push({ start: end - voided.duration, end, tone: 'flaky', title, test });
    }
    return [...bars.values()];
  });
}
