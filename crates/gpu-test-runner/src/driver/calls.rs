//! Decides whether a script's pytest is forked, and with which options.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::call::{Call, CallEnd, lock};
use crate::protocol::{CallUpdate, Offer, ParentRequest, Role};
use crate::session::calls::CallLaunch;
use crate::session::parent::Parent;
use crate::shard::Division;
use crate::{Event, Isolation, Options};

/// What the calls of one job share.
pub(super) struct JobCalls {
    /// The suite's options, with the GPUs that earlier calls have found sick.
    options: Mutex<Options>,
    /// The run's private folder.
    scratch: PathBuf,
    /// The variables that the job was started with.
    environment: BTreeMap<String, String>,
}

impl JobCalls {
    pub(super) fn new(
        options: Options,
        scratch: &Path,
        environment: BTreeMap<String, String>,
    ) -> Self {
        Self { options: options.into(), scratch: scratch.into(), environment }
    }

    pub(super) async fn run(self: Arc<Self>, mut launch: CallLaunch) {
        let options = lock(&self.options).clone();
        let is_wanted =
            is_divided(&options) || (options.retries > 0 && options.launcher.is_empty());
        let end = self.fork(options, &mut launch).await.unwrap_or_else(|why| {
            let text =
                format!("a pytest of the script runs whole, with no restart or retry: {why}");
            launch.outbox.send(CallUpdate::Event(remark(text, is_wanted)));
            CallEnd { summary: None, exit_code: None, request: ParentRequest::Watch {} }
        });
        if let Some(summary) = &end.summary {
            lock(&self.options).gpus.withdrawn.extend_from_slice(&summary.withdrawn);
        }
        let update =
            CallUpdate::Ended { summary: end.summary.map(Box::new), exit_code: end.exit_code };
        launch.outbox.end(update, launch.connection, end.request);
    }

    /// An error says why the session can only be watched.
    async fn fork(&self, mut options: Options, launch: &mut CallLaunch) -> Result<CallEnd, String> {
        let CallLaunch { offer, connection, outbox, cancel } = launch;
        // A rank that was started again could not rejoin the others.
        if self.is_rank(offer) {
            return Err("it is a rank of a launcher".into());
        }
        offer.why_not_forked.take().map_or(Ok(()), Err)?;
        let parent = Parent::new(connection).map_err(|error| error.to_string())?;
        let mut changed = offer.environment.clone();
        changed.retain(|name, value| self.environment.get(name) != Some(value));
        if let Some(visible) = changed.get(&options.gpus.variable) {
            let was_narrowed = self.environment.contains_key(&options.gpus.variable);
            options.gpus.ids = visible_gpus(visible, &options.gpus.ids, was_narrowed);
        }
        options.env.extend(changed);
        options.directory.clone_from(&offer.directory);
        options.pytest_args.clone_from(&offer.args);
        options.deadline = None;
        if outbox.session >= options.selection.calls_without {
            options.selection.without.clear();
        }
        if let Some(event) = divide(&mut options, offer.why_not_divided.as_deref()) {
            outbox.send(CallUpdate::Event(event));
        }
        let cancel = async {
            let _ = cancel.await;
            "the script has ended".into()
        };
        Call::new(parent, outbox.clone()).run(&options, &self.scratch, connection, cancel).await
    }

    /// A rank that the whole job has, as in a Slurm batch script, does not count.
    fn is_rank(&self, Offer { environment, .. }: &Offer) -> bool {
        let is_new = |name: &str| environment.get(name) != self.environment.get(name);
        Role::rank_variables().any(|name| environment.contains_key(name))
            && Role::variables().into_iter().any(is_new)
    }
}

/// Sets how the call is divided among workers and shards. Says so if it has to run whole instead.
fn divide(options: &mut Options, why_not: Option<&str>) -> Option<Event> {
    let is_wanted = is_divided(options);
    if let Some(shard) = &mut options.shard {
        shard.division = if why_not.is_some() { Division::WholeCall } else { Division::Call };
    }
    let why = match (why_not, options.gpus.slots().map(NonZeroUsize::new)) {
        (Some(why), _) => why,
        (None, Some(None)) => "it sees fewer GPUs than one worker needs",
        (None, Some(Some(slots))) => {
            options.workers = Some(options.workers.map_or(slots, |workers| workers.min(slots)));
            return None;
        }
        (None, None) => return None,
    };
    options.workers = None;
    options.gpus.per_worker = None;
    options.isolation = Isolation::None;
    Some(remark(format!("a pytest of the script runs whole: {why}"), is_wanted))
}

/// The GPUs in a script's own `CUDA_VISIBLE_DEVICES`. As the driver does, this stops at an entry that
/// names none. If the job `was_narrowed` to some of the machine's GPUs, any number may name one.
fn visible_gpus(value: &str, known: &[String], was_narrowed: bool) -> Vec<String> {
    let exists = |entry: &&str| match entry.parse::<i64>() {
        Ok(number) => known.iter().any(|id| id == entry) || (was_narrowed && number >= 0),
        Err(_) => entry.starts_with("GPU-") || entry.starts_with("MIG-"),
    };
    let entries = value.split(',').map(str::trim).take_while(exists).map(String::from);
    if known.is_empty() { Vec::new() } else { entries.collect() }
}

fn is_divided(options: &Options) -> bool {
    options.is_parallel()
        || options.gpus.per_worker.is_some()
        || options.isolation != Isolation::None
        || options.shard.is_some()
}

/// A warning if the suite has asked for what it does not get, and otherwise a note.
fn remark(text: String, is_wanted: bool) -> Event {
    if is_wanted { Event::Warning(text) } else { Event::Note(text) }
}
