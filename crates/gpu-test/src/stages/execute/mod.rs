//! Runs one suite's tests, and takes the runner's events to the console, the logs and the journal.

mod gpus;
pub(crate) mod junit;
mod rank_logs;
mod secrets;

use gpu_test_report::Record;
use gpu_test_runner::{Event, Options, Summary};

pub(crate) use self::gpus::{RunGpus, warn_of_mixed_cards};
use self::rank_logs::RankLogs;
use self::secrets::EventMask;
use crate::base::error::{Fault, OrFail, Result};
use crate::console::{self, SuiteDisplay};
use crate::context::Context;
use crate::settings::SuiteSpec;
use crate::store::{LogFile, ResultsFolder, SuiteHistory, results_dir};

/// Runs the tests that `options` describes. The logs go in `out`, and `journal` gets all that belongs
/// in the reports. On a signal the runner stops by itself, so do not drop this future for one.
pub(crate) async fn run_tests(
    suite: &SuiteSpec,
    options: &Options,
    mut display: SuiteDisplay<'_>,
    history: Option<&SuiteHistory>,
    out: &ResultsFolder,
    journal: impl Fn(Record),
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
        if let (Event::Finished(test), Some(history)) = (&mut event, history) {
            history.annotate(test, false);
        }
        display.show(&event);
        if let Some(entry) = console::log_entry(&event) {
            log.write(&entry);
        }
        match event {
            Event::Collected(ids) => journal(Record::Expected(ids)),
            Event::Divided { split, .. } => journal(Record::Split(split)),
            Event::CutFile { file, digest } => journal(Record::CutFile { file, digest }),
            Event::Started(id) => journal(Record::Started(id)),
            Event::Finished(test) => journal(Record::Finished(test)),
            Event::Worker(worker) => journal(Record::Worker(worker)),
            Event::Warning(text) => journal(Record::Warning(text)),
            Event::RankOutput { rank, test, lines, .. } => rank_logs.write(rank, test, &lines),
            _ => {}
        }
    };
    let summary = gpu_test_runner::run(options, context.cancel.clone().wait(), on_event).await;
    display.end();
    let summary = summary.or_fail(Fault::Infrastructure)?;
    if let Some(count) = summary.warning_count {
        journal(Record::WarningCount(count));
    }
    Ok(summary)
}
