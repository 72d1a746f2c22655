//! Runs one suite's tests, and takes the runner's events to the console, the logs and the journal.

mod gpus;
pub(crate) mod junit;
mod rank_logs;
mod secrets;

use gpu_test_report::{Record, Test};
use gpu_test_runner::{Event, Options, Summary};

pub(crate) use self::gpus::{RunGpus, warn_of_hidden_cards, warn_of_mixed_cards};
use self::rank_logs::RankLogs;
use self::secrets::EventMask;
use crate::base::error::{Fault, OrFail, Result};
use crate::console::{self, SuiteDisplay};
use crate::context::Context;
use crate::settings::SuiteSpec;
use crate::store::{LogFile, ResultsFolder, results_dir};

/// What the caller does with a suite's events.
pub(crate) trait Observer {
    /// Completes an event before it is shown. Returns any results that follow from it.
    fn amend(&mut self, event: &mut Event) -> Vec<Test>;

    /// Gets all that belongs in the reports.
    fn record(&mut self, record: Record);
}

/// Runs the tests that `options` describes. The logs go in `out`. On a signal the runner stops by
/// itself, so do not drop this future for one.
pub(crate) async fn run_tests(
    suite: &SuiteSpec,
    options: &Options,
    mut display: SuiteDisplay<'_>,
    out: &ResultsFolder,
    observer: &mut impl Observer,
    context: &Context,
) -> Result<Summary> {
    let console = &context.console;
    let name = results_dir::log_stem(&suite.name, suite.variant.as_deref());
    let mut log = LogFile::new(out, &name);
    if let Err(failure) = log.open() {
        console.warning(&failure.reason);
    }
    let mut rank_logs = RankLogs::new(out, &name);
    let mut mask = EventMask::new(&options.work, console);

    let on_event = |mut event: Event| {
        mask.apply(&mut event);
        let following = observer.amend(&mut event).into_iter().map(|it| Event::Finished(it.into()));
        for event in [event].into_iter().chain(following) {
            display.show(&event);
            if let Some(entry) = console::log_entry(&event) {
                log.write(&entry);
            }
            if let Event::RankOutput { rank, test, lines, .. } = event {
                rank_logs.write(rank, test, &lines);
            } else if let Some(record) = record_of(event) {
                observer.record(record);
            }
        }
    };
    let summary = gpu_test_runner::run(options, context.cancel.clone().wait(), on_event).await;
    display.end();
    let summary = summary.or_fail(Fault::Infrastructure)?;
    if let Some(count) = summary.warning_count {
        observer.record(Record::WarningCount(count));
    }
    Ok(summary)
}

fn record_of(event: Event) -> Option<Record> {
    Some(match event {
        Event::Collected(ids) => Record::Expected(ids),
        Event::Divided { split, .. } => Record::Split(split),
        Event::CutFile { file, digest } => Record::CutFile { file, digest },
        Event::Started(id) => Record::Started(id),
        Event::Finished(test) => Record::Finished(test),
        Event::Worker(worker) => Record::Worker(worker),
        Event::Warning(text) => Record::Warning(text),
        Event::Voided { worker, attempt } => Record::Voided(worker, attempt),
        Event::SessionFailed => Record::SessionFailed,
        Event::Withdrawn { gpu, fault } => Record::Sick { gpu, fault },
        _ => return None,
    })
}
