// The Timeline section: steps, workers and GPUs on one time axis. A merged report has a chart for
// each part.

/** The resolution of a chart: bars that are shorter than one of this many slices are joined. */
const SLICES = 500;
/** Steps that took less than this share of the time are drawn together in one lane. */
const SHORT_STEP_SHARE = 0.02;
/** A GPU that was idle for more than this share of the time is highlighted. */
const IDLE_WARNING_SHARE = 0.5;
/** If a report has more parts than this, their charts start collapsed. */
const MAX_OPEN_PARTS = 4;
/** The tones of bars, in drawing order: a later tone is drawn over an earlier one. */
const TONES = ['step', 'worker', 'passed', 'flaky', 'failed'];

/** @typedef {{label: string, workers: WorkerBar[], fault?: string, idle: number}} GpuUsage */

/**
 * Lists each GPU with the workers that could see it, and the share of the time that it was idle.
 * Suites may know one GPU by different names, so GPUs are matched by UUID where there is one.
 * @param {Gpu[]} gpus @param {WorkerBar[]} workers @param {number} duration @param {boolean} isMerged
 * @returns {GpuUsage[]}
 */
function usageOf(gpus, workers, duration, isMerged) {
  const nameOf = (/** @type {Gpu} */ gpu) => gpu.visible_as ?? String(gpu.index);
  const identity = (/** @type {Gpu} */ gpu) => gpu.uuid ?? nameOf(gpu);
  /** @type {Map<string, {label: string, workers: WorkerBar[], fault?: string}>} */
  const found = new Map();
  for (const gpu of gpus) {
    const label = [`GPU ${nameOf(gpu).slice(0, 12)}`, gpu.name].filter(Boolean).join(' · ');
    found.set(identity(gpu), { label, workers: [], fault: found.get(identity(gpu))?.fault ?? gpu.fault });
  }
  for (const bar of workers) {
    for (const name of bar.worker.gpus) {
      const gpu = (isMerged ? gpus : bar.suite.gpus).find((known) => nameOf(known) === name);
      const key = gpu ? identity(gpu) : name;
      if (!found.has(key)) found.set(key, { label: `GPU ${name}`, workers: [] });
      found.get(key)?.workers.push(bar);
    }
  }
  return [...found.values()].map((gpu) => {
    const busy = secondsCovered(gpu.workers.flatMap((bar) => bar.attempts));
    return { ...gpu, idle: duration > 0 ? Math.max(0, 1 - busy / duration) : 1 };
  });
}

/** @param {number} extent */
function axisOf(extent) {
  const strides = [0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];
  const stride = strides.find((seconds) => extent / seconds <= 10) ?? Math.ceil(extent / 36_000) * 3600;
  const axis = el('div', 'axis');
  for (let tick = 0; tick * stride < extent * 0.95; tick++) {
    const time = tick * stride;
    const mark = el('span', '', time < 60 ? `${Number(time.toFixed(2))}s` : formatDuration(time));
    mark.style.left = `${(time / extent) * 100}%`;
    axis.append(mark);
  }
  return el('div', 'lane', el('span', ''), axis);
}

/**
 * A lane's bars. The arrows move among those of tests, and Enter selects one.
 * @param {string} label @param {HTMLElement[]} bars
 */
function trackOf(label, bars) {
  const track = el('div', 'track', ...bars);
  const ofTests = bars.filter((bar) => bar.onclick).sort((a, b) => parseFloat(a.style.left) - parseFloat(b.style.left));
  ofTests.forEach((bar, index) => {
    bar.role = 'button';
    bar.tabIndex = index ? -1 : 0;
    bar.onkeydown = (event) => {
      /** @type {Record<string, number | undefined>} */
      const places = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: ofTests.length - 1 };
      if (event.key === 'Enter' || event.key === ' ') bar.click();
      else if (event.key in places) ofTests[places[event.key] ?? index]?.focus();
      else return;
      event.preventDefault();
    };
  });
  track.role = 'toolbar';
  track.ariaLabel = label;
  return track;
}

/**
 * @param {Step[]} steps @param {WorkerBar[]} workers @param {GpuUsage[]} gpus @param {number} extent
 * @param {(test: Test) => void} reveal
 */
function chartOf(steps, workers, gpus, extent, reveal) {
  /** @param {Bar} bar */
  const draw = ({ start, end, tone, title, test, count = 1, busy = end - start }) => {
    const share = (end - start) / extent;
    const bar = el('i', `${tone}${share > 2 / SLICES ? ' wide' : ''}${test ? ' test' : ''}`);
    bar.style.left = `${(start / extent) * 100}%`;
    bar.style.width = `${share * 100}%`;
    // The area of a slice's bar is the time that its tests took. A failure has a least height.
    if (test) bar.style.height = `${Math.min(1, busy / (end - start)) * 100}%`;
    const others = count > 1 ? ` and ${formatCount(count - 1)} shorter` : '';
    bar.title = `${title}${others}\n${formatDuration(busy)}, from ${formatDuration(start)}`;
    if (test) bar.onclick = () => reveal(test);
    return bar;
  };
  /** @param {string} classes @param {string} label @param {Bar[]} bars @param {string} total */
  const lane = (classes, label, bars, total, tone = '') => {
    const byTone = groupBy(bars, (bar) => bar.tone);
    const drawn = TONES.flatMap((barTone) => joinShortBars(byTone.get(barTone) ?? [], extent / SLICES)).map(draw);
    const name = el('span', '', label);
    name.title = label;
    return el('div', `lane ${classes}`, name, trackOf(label, drawn), el('span', `time ${tone}`, total));
  };
  const barsOf = (/** @type {WorkerBar[]} */ some) => some.flatMap((bar) => [bar, ...bar.attempts]);
  /** @param {string} title @param {HTMLElement[]} lanes */
  const group = (title, lanes) => (lanes.length ? [el('h3', '', title), ...lanes] : []);

  const bars = steps.map(({ name, start, duration }) => ({ start, end: start + duration, tone: 'step', title: name }));
  const isLong = (/** @type {Bar} */ bar) => bar.end - bar.start >= extent * SHORT_STEP_SHARE;
  const short = bars.filter((bar) => !isLong(bar));
  const stepLanes = bars.filter(isLong)
    .map((bar) => lane('of-step', bar.title, [bar], formatDuration(bar.end - bar.start)));
  if (short.length) stepLanes.push(lane('of-step', 'Shorter steps', short, formatDuration(secondsCovered(short))));

  const workerLanes = packIntoLanes(workers).map((some) => {
    const label = some.length > 1 ? `${formatCount(some.length)} workers in turn` : '1 worker';
    return lane('of-workers', label, barsOf(some), formatDuration(secondsCovered(some)));
  });
  const gpuLanes = gpus.flatMap(({ label, workers: some, fault, idle }) => {
    if (fault) return [lane('of-gpu', label, barsOf(some), 'withdrawn', 'failed'), el('p', 'fault dim', fault)];
    return lane('of-gpu', label, barsOf(some), `${formatPercent(idle)} idle`, idle > IDLE_WARNING_SHARE ? 'warning' : '');
  });
  return el(
    'div',
    'chart',
    axisOf(extent),
    ...group('Steps', stepLanes),
    ...group('Workers', workerLanes),
    ...group('GPUs', gpuLanes),
    gpus.length > 0 && el('p', 'dim', 'A GPU counts as idle while no worker that can see it is running a test.'),
  );
}

/** @param {Run} run @param {Test[]} tests @param {(test: Test) => void} reveal */
function timelineOf(run, tests, reveal) {
  const isMerged = run.parts.length > 0;
  const workers = groupBy(workerBarsOf(run.suites, tests), (bar) => bar.worker.part ?? 0);
  const steps = groupBy(run.steps, (step) => step.part ?? (isMerged ? -1 : 0));
  const whole = { name: '', status: run.status, duration: run.duration, gpus: run.suites.flatMap((suite) => suite.gpus) };
  const parts = isMerged ? run.parts : [whole];
  // All parts share one scale, which shows the part that the others waited for.
  const extent = parts.reduce((most, part) => Math.max(most, part.duration), 0);
  if (extent <= 0) return [];
  return parts.map((part, index) => {
    const own = workers.get(index) ?? [];
    // The GPUs of a worker with no record are unknown, so every GPU would wrongly look idle.
    const isKnown = !own.some((bar) => bar.isUnrecorded);
    const gpus = isKnown ? usageOf(part.gpus, own, part.duration, isMerged) : [];
    const chart = () => chartOf(steps.get(index) ?? [], own, gpus, extent, reveal);
    if (!isMerged) return el('div', 'card', chart());
    const usable = gpus.filter((gpu) => !gpu.fault);
    const idle = usable.reduce((sum, gpu) => sum + gpu.idle / usable.length, 0);
    const facts = formatDuration(part.duration) + (usable.length ? ` · GPUs ${formatPercent(idle)} idle` : '');
    const summary = [tag(part.status), el('b', '', part.name), el('span', 'dim', facts)];
    return fold('card', summary, () => [chart()], parts.length <= MAX_OPEN_PARTS);
  });
}
