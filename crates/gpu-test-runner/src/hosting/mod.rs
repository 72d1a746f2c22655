//! Runs a shell command, scripts or a launcher. They start their own pytest or unittest, which
//! report to us as *guests*. This loop feeds the [`Tally`], and does what that decides.

mod guest;
mod host;
mod injection;
mod job;

use std::collections::HashMap;
use std::pin::pin;
use std::{io, process};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::host::Wish;
use self::injection::Injection;
pub(crate) use self::injection::variable;
use self::job::Job;
use crate::death::{Death, Ending};
use crate::limits::{Details, LiveOutput};
use crate::protocol::settings::{AttachedSettings, GpuSettings};
use crate::roster::Roster;
use crate::schedule::WorkerId;
use crate::scratch::Scratch;
use crate::supervisor::{News, Outbox, name_files_from};
use crate::tally::{Command, Input, Seat, Tally};
use crate::{Event, Isolation, Options, Summary, Work, link, rerun};

/// Resets the options that this kind of work cannot honour, and returns a warning that names them.
pub(crate) fn drop_unusable(options: &mut Options) -> Option<String> {
    let mut names = Vec::new();
    if !matches!(options.work, Work::Scripts(_)) {
        names.extend(options.workers.take().filter(|count| count.get() > 1).map(|_| "`workers`"));
        names.extend(options.gpus.per_worker.take().map(|_| "`gpus-per-worker`"));
    }
    if matches!(options.work, Work::Shell(_)) && std::mem::take(&mut options.retries) > 0 {
        names.push("`retries`");
    }
    match (&options.work, std::mem::take(&mut options.isolation)) {
        (_, Isolation::None) | (Work::Scripts(_), Isolation::File) => {}
        _ => names.push("`isolate`"),
    }
    let why = "this suite starts its own processes";
    (!names.is_empty()).then(|| format!("{why}, so it ignores {}", names.join(" and ")))
}

pub(crate) async fn run(
    options: &Options,
    cancel: impl Future<Output = String>,
    on_event: impl FnMut(Event),
) -> io::Result<Summary> {
    let (start, jobs) = (Instant::now(), job::list(options));
    let mut tally = Tally::new(options, jobs.iter().map(|job| job.id.clone()).collect());
    let (outbox, mut inbox) = mpsc::channel(64);
    let scratch = Scratch::create(options)?;
    let mut hosts = Hosts {
        options,
        on_event,
        jobs,
        injection: Injection::create(scratch.path())?,
        scratch,
        outbox,
        tasks: JoinSet::new(),
        wishes: HashMap::new(),
        roster: Roster::new(start),
        live_output: LiveOutput::new(),
        details: Details::default(),
    };
    let (mut cancel, mut cancelled) = (pin!(cancel), false);

    let mut input = Some(Input::Tick);
    loop {
        for command in input.map(|input| tally.advance(start.elapsed(), input)).unwrap_or_default()
        {
            hosts.obey(command);
        }
        if let Some(summary) = tally.summary() {
            hosts.live_output.rest().map(Event::Output).map(&mut hosts.on_event);
            return Ok(hosts.scratch.remove(summary).await);
        }
        let wake = tally.next_wake();
        input = tokio::select! {
            biased;
            reason = &mut cancel, if !cancelled => {
                cancelled = true;
                Some(Input::Cancel(reason))
            }
            Some(news) = inbox.recv() => hosts.sort(news),
            () = link::at(wake.map(|wake| start + wake)) => Some(Input::Tick),
        };
        // A flood of output must not keep the clock from being read.
        if input.is_none() && wake.is_some_and(|wake| wake <= start.elapsed()) {
            input = Some(Input::Tick);
        }
    }
}

struct Hosts<'a, F> {
    options: &'a Options,
    on_event: F,
    jobs: Vec<Job>,
    injection: Injection,
    // Before `scratch`, so that processes are ended before their files are removed.
    tasks: JoinSet<()>,
    scratch: Scratch,
    outbox: Outbox<Input>,
    wishes: HashMap<WorkerId, mpsc::UnboundedSender<Wish>>,
    roster: Roster,
    live_output: LiveOutput,
    details: Details,
}

impl<F: FnMut(Event)> Hosts<'_, F> {
    /// Deals with what needs no decision, and returns what does.
    fn sort(&mut self, news: News<Input>) -> Option<Input> {
        let event = match news {
            News::Event(Event::Output(lines)) => Event::Output(self.live_output.admit(lines)?),
            News::Event(event) => event,
            News::Importing(_) | News::GpuMemory(..) => return None,
            News::Input(mut input) => {
                if let Input::Progress(_, _, message) = &mut input {
                    self.details.admit_all(message);
                } else if let Input::Gone(id, _) = &input {
                    self.wishes.remove(id);
                    self.roster.end(*id).map(Event::Worker).map(&mut self.on_event);
                    while self.tasks.try_join_next().is_some() {}
                }
                return Some(input);
            }
        };
        (self.on_event)(event);
        None
    }

    fn obey(&mut self, command: Command) {
        let (id, wish) = match command {
            Command::Start { id, job, cards } => return self.start(id, job, &cards),
            Command::Report(job, mut test) => {
                name_files_from(&self.options.root, &mut test);
                let words = &self.jobs[job].words;
                test.rerun = test.failure().map(|_| rerun::whole(self.options, words));
                return (self.on_event)(Event::Finished(test));
            }
            Command::Tell(event) => return (self.on_event)(event),
            Command::Resume(id, guest) => (id, Wish::Resume(guest)),
            Command::Evict(id, guests, after) => (id, Wish::Evict(guests, after)),
            Command::End(id, why) => (id, Wish::End(why)),
        };
        if let Some(wishes) = self.wishes.get(&id) {
            let _ = wishes.send(wish);
        }
    }

    fn start(&mut self, id: WorkerId, job: usize, cards: &[usize]) {
        let (gpus, words) = (&self.options.gpus, &self.jobs[job].words);
        let leased: Vec<_> = cards.iter().map(|&card| gpus.ids[card].clone()).collect();
        let lease = (leased != gpus.ids || gpus.seats().is_some())
            .then(|| (gpus.variable.as_str(), leased.join(",")));
        let settings = AttachedSettings {
            directory: &self.options.directory,
            launcher_variables: Seat::variables(),
            quarantine: &self.options.quarantine,
            verbose: self.options.verbose && matches!(self.options.work, Work::Scripts(_)),
            gpus: GpuSettings { installed: leased.len(), fail_if_too_few: gpus.fail_if_too_few },
        };
        self.roster.begin(id, leased);

        let mut command = self.scratch.surround(process::Command::new(&words[0]));
        // Buffered, the last lines before a crash would be lost.
        command.args(&words[1..]).envs(lease).env("PYTHONUNBUFFERED", "1");
        let door = self.scratch.door(&id.to_string(), settings);
        if let Ok(door) = &door {
            self.injection.apply(&mut command, &door.settings);
        }
        let (sender, wishes) = mpsc::unbounded_channel();
        self.wishes.insert(id, sender);
        let outbox = self.outbox.clone();
        self.tasks.spawn(async move {
            let program = command.get_program().display().to_string();
            let ended = async { host::tend(id, command, door?.listener, wishes, &outbox).await };
            let death = ended.await.unwrap_or_else(|error: io::Error| {
                Death::silent(Ending::NotStarted(format!("cannot start {program}: {error}")))
            });
            let _ = outbox.send(News::Input(Input::Gone(id, death))).await;
        });
    }
}
