//! Runs one suite's tests, and takes the runner's events to the console, the logs and the journal.

mod gpus;
mod rank_logs;

use std::borrow::Cow;
use std::path::Path;

use gpu_test_report::Record;
use gpu_test_runner::{Event, Options, Summary};

pub(crate) use self::gpus::SickGpus;
use self::rank_logs::RankLogs;
use crate::base::error::{Fault, OrFail, Result};
use crate::console::{self, Console, SuiteDisplay};
use crate::context::Context;
use crate::settings::SuiteSpec;
use crate::store::results_dir::LOGS;
use crate::store::{LogFile, SuiteHistory};

/// Runs the tests that `options` describes. The logs go in `out`, and `journal` gets all that belongs
/// in the reports. On a signal the runner stops by itself, so do not drop this future for one.
pub(crate) async fn run_tests(
    suite: &SuiteSpec,
    options: &Options,
    history: Option<&SuiteHistory>,
    out: &Path,
    journal: impl Fn(Record),
    context: &Context,
) -> Result<Summary> {
    let console = &context.console;
    let mut display = SuiteDisplay::begin(console, &suite.labelled_title);
    let name = match &suite.variant {
        Some(variant) => format!("{}.{variant}", suite.name),
        None => suite.name.clone(),
    };
    let mut log = LogFile::new(out, &name);
    if let Err(error) = log.open() {
        console.warning(&format!("cannot write {LOGS}/{name}.log in {}: {error}", out.display()));
    }
    let mut rank_logs = RankLogs::new(out, &name);

    let on_event = |mut event: Event| {
        mask_secrets(&mut event, console);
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
    display.end(summary.as_ref().ok().and_then(|summary| summary.durations));
    summary.or_fail(Fault::Infrastructure)
}

/// Each event is masked once, here, so that nothing which reads events can leak a secret.
fn mask_secrets(event: &mut Event, console: &Console) {
    let mask = |text: &mut String| {
        if let Cow::Owned(masked) = console.mask(text) {
            *text = masked;
        }
    };
    match event {
        Event::Collected(ids) => ids.iter_mut().for_each(mask),
        Event::Retrying(test) | Event::Finished(test) => test.edit_text(mask),
        Event::RankOutput { test, lines, .. } => [test, lines].into_iter().for_each(mask),
        Event::Started(text)
        | Event::Slow { what: text, .. }
        | Event::Output(text)
        | Event::Header(text)
        | Event::Footer(text)
        | Event::Warning(text)
        | Event::Note(text) => mask(text),
        _ => {}
    }
}
