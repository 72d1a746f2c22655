//! Times the steps of a run. Timing starts before the journal exists, so steps are kept in memory
//! too.

use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::files::append_json_line;
use crate::model::Step;

/// Collects [`Step`]s for a `Journal`. Clones share the same steps.
#[derive(Clone, Debug)]
pub struct Stopwatch {
    start: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    steps: Vec<Step>,
    log: Option<File>,
}

/// A step in progress. The step ends when this is dropped, so a cancelled step is timed too.
#[derive(Debug)]
#[must_use = "the step ends when this is dropped"]
pub struct Lap {
    stopwatch: Stopwatch,
    index: usize,
}

/// A journal line that records the start or the end of a step.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StepLine {
    Began(Step),
    Ended(usize, f64),
}

impl Stopwatch {
    /// Creates a stopwatch whose times count from `start`.
    pub fn new(start: Instant) -> Self {
        Self { start, state: Arc::default() }
    }

    /// Begins a step. Steps may be nested.
    pub fn time(&self, name: impl Into<String>) -> Lap {
        let step = Step::new(name, self.now(), 0.0);
        let mut state = self.state();
        state.log(&StepLine::Began(step.clone()));
        state.steps.push(step);
        Lap { stopwatch: self.clone(), index: state.steps.len() - 1 }
    }

    /// Logs the steps so far, and all later ones, to `file`. `None` stops the logging.
    pub(crate) fn log_to(&self, file: Option<File>) {
        let mut state = self.state();
        state.log = file;
        for (index, step) in state.steps.iter().enumerate() {
            state.log(&StepLine::Began(step.clone()));
            state.log(&StepLine::Ended(index, step.duration));
        }
    }

    pub(crate) fn steps(&self) -> Vec<Step> {
        self.state().steps.clone()
    }

    fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn log(&self, line: &StepLine) {
        if let Some(file) = &self.log {
            // A failed write is not fatal: the reports are made from the steps in memory.
            let _ = append_json_line(file, line);
        }
    }
}

impl Drop for Lap {
    fn drop(&mut self) {
        let mut state = self.stopwatch.state();
        let duration = self.stopwatch.now() - state.steps[self.index].start;
        state.steps[self.index].duration = duration;
        state.log(&StepLine::Ended(self.index, duration));
    }
}

/// Rebuilds the steps from a journal's lines. A step that never ended lasts until the latest time
/// on record, which is at least `latest`.
pub(crate) fn replay(lines: Vec<StepLine>, mut latest: f64) -> Vec<Step> {
    let mut steps = Vec::new();
    for line in lines {
        match line {
            StepLine::Began(step) => {
                latest = latest.max(step.start);
                steps.push((step, None));
            }
            StepLine::Ended(index, duration) => {
                if let Some((step, known)) = steps.get_mut(index) {
                    latest = latest.max(step.start + duration);
                    *known = Some(duration);
                }
            }
        }
    }
    let close = |(step, known): (Step, Option<f64>)| Step {
        duration: known.unwrap_or(latest - step.start),
        ..step
    };
    steps.into_iter().map(close).collect()
}
