//! Keeps a measured suite's lines in the results folder while its tests run, and says which tests
//! those lines include. A later run reuses only those.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gpu_test_coverage::{Combine, Input, Settings};
use gpu_test_report::Record;
use gpu_test_runner::{Event, Summary};

use super::EarlierSuite;
use crate::base::background;
use crate::base::error::{self, Fault, OrFail};
use crate::repository;
use crate::settings::SuiteSpec;
use crate::store::ResultsFolder;
use crate::store::results_dir::{self, COVERAGE_FRAGMENTS, RESUME};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause between two saves is at least so many times as long as a save.
const PAUSE_FACTOR: u32 = 50;

pub(crate) struct CoverageSaver {
    file: PathBuf,
    /// Where the lines of reused tests go, beside the data of this run's processes.
    reused: PathBuf,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// Where the suite's processes are saving their data.
    live_folder: Option<PathBuf>,
    /// The tests whose lines are in that data, and have yet to be copied.
    ready: Vec<String>,
    /// For each worker, the tests that have ended since it last saved.
    waiting: HashMap<Option<usize>, Vec<String>>,
    /// The workers that died, and so never saved the lines of those tests.
    dead: HashSet<Option<usize>>,
}

impl CoverageSaver {
    /// `index` is the suite's position in the run.
    pub(crate) fn new(index: usize, spec: &SuiteSpec, out: &ResultsFolder) -> error::Result<Self> {
        out.claim([RESUME, COVERAGE_FRAGMENTS])?;
        let folder = repository::workspace()?.join(out.path());
        let file = folder
            .join(RESUME)
            .join(results_dir::saved_coverage(&spec.name, spec.variant.as_deref()));
        let reused = folder.join(COVERAGE_FRAGMENTS).join(format!(".coverage.reused-{index}"));
        fs::create_dir_all(folder.join(RESUME))
            .or_fail_with(Fault::Infrastructure, "cannot save coverage")?;
        // An earlier run's lines count only once `adopt` has found them to be of the same suite.
        let _ = fs::remove_file(&file);
        Ok(Self { file, reused, state: RefCell::default() })
    }

    /// Adds the earlier run's lines to this one's. The error says why that cannot be done.
    pub(crate) async fn adopt(&self, earlier: &EarlierSuite<'_>) -> Result<(), String> {
        let Some((data, root)) = &earlier.coverage else { return Ok(()) };
        let mut input = Input::new(data);
        input.roots.push(((*root).into(), repository::current_root()));
        let adopting = async {
            fs::create_dir_all(self.reused.parent().unwrap_or(&self.reused))?;
            combine(vec![input], &self.reused).await?;
            combine(vec![Input::new(&self.reused)], &self.file).await
        };
        adopting
            .await
            .map_err(|error| format!("the earlier run's coverage data is of no use: {error:#}"))
    }

    /// Marks each new result as unsaved, until a [`Record::Saved`] names it.
    pub(crate) fn note(&self, event: &mut Event) {
        let mut state = self.state.borrow_mut();
        match event {
            Event::Measuring(folder) => state.live_folder = Some(folder.clone()),
            Event::Retrying(test) | Event::Finished(test) if test.reused.is_none() => {
                let attempts = test.attempts();
                state.dead.extend(attempts.filter(|it| it.cause.is_some()).map(|it| it.worker));
            }
            _ => {}
        }
        let Event::Finished(test) = event else { return };
        if test.reused.is_some() || test.failure().is_some() && !test.flaky {
            test.last.unsaved = false;
            return;
        }
        state.waiting.entry(test.worker).or_default().push(test.id.clone());
        // A result that was held back, as a skip may be, says nothing of the tests that came after it.
        let is_latest = test.outcome == gpu_test_report::Outcome::Passed;
        if !std::mem::replace(&mut test.last.unsaved, true) && is_latest {
            let saved = state.waiting.remove(&test.worker).unwrap_or_default();
            state.ready.extend(saved);
        }
    }

    /// Saves again and again, for as long as this is awaited.
    pub(crate) async fn keep_saving(&self, journal: impl Fn(Record)) -> std::convert::Infallible {
        let mut pause = SHORTEST_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            let start = Instant::now();
            let count = self.state.borrow().ready.len();
            let Some(folder) = self.state.borrow().live_folder.clone().filter(|_| count > 0) else {
                continue;
            };
            // A save can fail while a process is creating its file. The next one makes up for it.
            if self.save(vec![Input::new(folder)]).await.is_ok() {
                journal(Record::Saved(self.state.borrow_mut().ready.drain(..count).collect()));
            }
            pause = SHORTEST_PAUSE.max(start.elapsed() * PAUSE_FACTOR);
        }
    }

    /// Saves what the suite has left.
    pub(crate) async fn finish(&self, summary: &Summary, journal: impl Fn(Record)) {
        let fragments = &summary.measured.fragments;
        let entries = fragments.first().and_then(|first| first.parent()?.read_dir().ok());
        // coverage.py may have added a suffix to a name.
        let is_own = |path: &PathBuf| {
            let nearest = fragments.range(..=path.clone()).next_back();
            nearest.is_some_and(|own| path.to_string_lossy().starts_with(&*own.to_string_lossy()))
        };
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        if !summary.measured.lost.is_empty() {
            let _ = fs::remove_file(&self.file);
        } else if self.save(paths.filter(is_own).map(Input::new).collect()).await.is_ok() {
            let State { mut ready, waiting, dead, .. } = self.state.take();
            let is_alive =
                |worker: &Option<usize>| !dead.contains(worker) && !summary.was_interrupted;
            ready.extend(
                waiting.into_iter().filter(|(it, _)| is_alive(it)).flat_map(|(_, ids)| ids),
            );
            journal(Record::Saved(ready));
        }
    }

    async fn save(&self, mut inputs: Vec<Input>) -> Result<()> {
        inputs.extend(Some(Input::new(&self.reused)).filter(|input| input.path.exists()));
        ensure!(!inputs.is_empty(), "there is no data");
        combine(inputs, &self.file).await
    }
}

/// Leaves every path as it is, whatever the project has configured.
async fn combine(inputs: Vec<Input>, output: &Path) -> Result<()> {
    let folder = output.parent().unwrap_or(output);
    let mut combine = Combine::new(Settings::read(folder, None, |_| None)?);
    combine.inputs = inputs;
    combine.output = Some(output.into());
    combine.keep = true;
    let combined = background::run(move || combine.run()).await??;
    combined.skipped.first().map_or(Ok(()), |it| Err(anyhow::anyhow!("{}", it.reason)))
}
