//! Supervises one job's process tree, and the sessions that attach from within it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::process::Command;
use std::time::Duration;

use gpu_test_process::{Process, Signal};
use gpu_test_report::Test;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::attached::AttachedSession;
use super::calls::{CallRunner, ForkedCalls};
use super::connection::Connection;
use super::interrupt::{Evidence, Limits, Target, interrupt};
use super::output::UncapturedOutput;
use super::scratch::Endpoint;
use super::site::variable;
use super::source::Source;
use super::unreported::FailedSummaries;
use super::{JobLaunch, Outbox, Supervised, tree};
use crate::Event;
use crate::junit::{self, JunitFiles};
use crate::os::socket::Socket;
use crate::protocol::{
    AttachedMessage, CallUpdate, CaptureFiles, Ending, ExitReport, JobRequest, JobUpdate, Progress,
    RESUME, Role, SessionId, SessionUpdate,
};

/// Attached sessions are not our children, so their ends have to be polled for.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long to read on once the tree is over. Only a process that cannot be killed takes this long.
const DRAIN_LIMIT: Duration = Duration::from_millis(300);

/// How much of the job's output is shown with a result of a forked call that has none of its own.
const LAST_LINES: usize = 40;

/// A job that is ready to be started.
pub(crate) struct JobProcess {
    pub(crate) command: Command,
    pub(crate) endpoint: Endpoint,
    pub(crate) run_call: CallRunner,
    pub(crate) junit: JunitFiles,
}

pub(crate) async fn supervise(process: JobProcess, launch: JobLaunch) -> Supervised {
    let JobProcess { command, endpoint: Endpoint { mut listener, forks, .. }, run_call, junit } =
        process;
    let JobLaunch { outbox, mut requests, mut slow, mut end, mut gpu_use, .. } = launch;
    let inherited_role = Role::from_variables(|name| variable(&command, name)?.into_string().ok());
    let (mut tree, pipe) = tree::start(Source::Interpreter(command.into()), &outbox).await?;
    let mut job = RunningJob {
        outbox: &outbox,
        inherited_role,
        leader: tree.processes().first().copied(),
        sessions: BTreeMap::new(),
        next_session: 0,
        calls: ForkedCalls::new(run_call),
        own_junit: Vec::new(),
        kills: JoinSet::new(),
        output: UncapturedOutput::new(pipe),
    };
    let ending = loop {
        job.output.set_unreported(job.sessions.is_empty() && job.calls.is_empty());
        tokio::select! {
            biased;
            accepted = listener.accept() => match accepted {
                Ok((socket, pid)) => job.attach(socket, pid, &tree.processes()),
                // A session that is not heard could fail unnoticed.
                Err(error) => break outbox.cannot("connect to a test process", &error).await,
            },
            exit = tree.wait() => break tree::ending_of(exit, &mut end).await,
            Some(request) = requests.recv() => {
                if let Some(ending) = job.on_request(request) {
                    break ending;
                }
            }
            ending = &mut end => break ending.unwrap_or(Ending::Interrupted),
            (session, update) = job.calls.next() => job.on_call_update(session, update).await,
            Some(event) = slow.recv() => tree::announce_slow(&tree, event, &outbox).await,
            () = gpu_use.until_due() => gpu_use.sample(&tree, &outbox).await,
            _ = timeout(POLL_INTERVAL, job.output.wait()) => {}
        }
        job.receive().await;
        job.report_ended_sessions().await;
    };
    // The workers of a call get their one interrupt from that call.
    while job.calls.cancel_sessions() {
        job.follow_calls().await;
    }
    job.calls.abandon_parents();
    job.receive().await;
    // What a timed-out session started may still be cleaning up, and is no leak.
    while let Ending::Exited(_) = ending
        && let Some(killed) = job.kills.join_next().await
    {
        job.report_killed(killed.unwrap_or_default()).await;
    }
    job.report_ended_sessions().await;

    // A session that ends from here on is taken to have been ended by the job's end.
    let sessions: Vec<_> = job.sessions.values().filter_map(|it| Some(it.process?.id())).collect();
    let no_capture = CaptureFiles::default();
    let mut cleanup = pin!(tree::end(tree, ending, &sessions, &no_capture, &forks, &outbox));
    let report = loop {
        tokio::select! {
            biased;
            Ok((socket, pid)) = listener.accept() => job.attach(socket, pid, &[]),
            report = &mut cleanup => break report,
            _ = timeout(POLL_INTERVAL, job.output.wait()) => {}
        }
        job.receive().await;
    };
    while !job.calls.is_empty() {
        job.calls.cancel_sessions();
        job.follow_calls().await;
    }
    let own_junit = std::mem::take(&mut job.own_junit);
    let report = job.close(report).await;
    let was_cut_off = !matches!(report.ending, Ending::Exited(_));
    for (mut results, is_of_call) in junit.read(own_junit, was_cut_off).await {
        for result in results.iter_mut().filter(|result| result.is_outside_tests()) {
            add_last_lines(result, &report.output);
        }
        outbox.update(JobUpdate::Junit { results, is_of_call }).await;
    }
    Ok(report)
}

/// Adds the end of the job's `output` to a result.
fn add_last_lines(result: &mut Test, output: &str) {
    let start = output.trim_end().rmatch_indices('\n').nth(LAST_LINES).map_or(0, |(at, _)| at + 1);
    let own = result.last.output.take().map(|text| text + "\n").unwrap_or_default();
    let last = output[start..].trim_end();
    let text = if last.is_empty() { own } else { format!("{own}---- Last output ----\n{last}") };
    result.last.output = Some(text).filter(|text| !text.is_empty());
}

/// Ends sessions that have passed a time limit, with their descendants. The job goes on.
async fn kill_sessions(ids: Vec<SessionId>, targets: Vec<Target>) -> Vec<(SessionId, Evidence)> {
    let evidence = interrupt(&targets, Limits::TIMEOUT).await;
    for target in &targets {
        // They may have started children since.
        let later = target.sessions.iter().flat_map(Process::descendants);
        let all: Vec<_> = later.chain(target.processes.iter().copied()).collect();
        for process in all.iter().filter(|process| !process.is_clean_up()) {
            process.signal(Signal::KILL);
        }
    }
    ids.into_iter().zip(evidence).collect()
}

struct RunningJob<'a> {
    outbox: &'a Outbox<JobUpdate>,
    /// A role that the whole job has, as in a Slurm batch script, makes no session a rank.
    inherited_role: Option<Role>,
    leader: Option<Process>,
    sessions: BTreeMap<SessionId, AttachedSession>,
    next_session: SessionId,
    calls: ForkedCalls,
    /// The JUnit files of the calls, whose results we have already.
    own_junit: Vec<junit::Version>,
    /// The tasks that are in [`kill_sessions`].
    kills: JoinSet<Vec<(SessionId, Evidence)>>,
    output: UncapturedOutput,
}

impl RunningJob<'_> {
    fn attach(&mut self, socket: Socket, pid: Option<i32>, tree: &[Process]) {
        let process = tree.iter().find(|process| Some(process.id()) == pid).copied();
        let is_leader = self.leader.is_some_and(|leader| Some(leader.id()) == pid);
        let session = AttachedSession::new(Connection::new(socket), process, is_leader);
        self.sessions.insert(self.next_session, session);
        self.next_session += 1;
    }

    /// Returns an ending if the request can be met only by ending the whole job.
    fn on_request(&mut self, request: JobRequest) -> Option<Ending> {
        match request {
            JobRequest::Resume { session } => {
                self.calls.resume(session);
                let _ = self.sessions.get(&session)?.connection.as_ref()?.send_now(&RESUME);
            }
            JobRequest::Kill { sessions: ids, after } => {
                let mut killed = Vec::new();
                let mut targets = Vec::new();
                for (&id, session) in self.sessions.iter_mut().filter(|(id, _)| ids.contains(id)) {
                    // A session that a daemon such as Slurm's started is outside the tree, and can
                    // be ended only by its launcher.
                    let Some(process) = session.process else {
                        return Some(Ending::TimedOut { after });
                    };
                    session.timed_out = Some(after);
                    session.connection = None;
                    let mut processes = [vec![process], process.descendants()].concat();
                    processes.retain(|process| !process.is_clean_up());
                    let capture = session.info.capture.clone();
                    killed.push(id);
                    targets.push(Target { processes, sessions: vec![process], capture });
                }
                self.kills.spawn(kill_sessions(killed, targets));
            }
        }
        None
    }

    /// Waits for the next thing that a forked call says, or for output.
    async fn follow_calls(&mut self) {
        tokio::select! {
            biased;
            (session, update) = self.calls.next() => self.on_call_update(session, update).await,
            _ = timeout(POLL_INTERVAL, self.output.wait()) => {}
        }
        self.output.show_due(self.outbox).await;
    }

    async fn on_call_update(&mut self, session: SessionId, mut update: CallUpdate) {
        match &mut update {
            CallUpdate::Began => self.output.on_test_started(),
            CallUpdate::Event(Event::Finished(test) | Event::Retrying(test))
                if test.outcome.is_failure() =>
            {
                let recent = self.output.recent();
                // The failure may quote a secret that the output has just declared.
                self.output.show_due(self.outbox).await;
                if test.cause.is_some() || test.traceback.is_none() {
                    add_last_lines(test, &recent);
                }
            }
            CallUpdate::Ended { summary: Some(summary), .. } => {
                let file = summary.written_junit.as_deref().or(summary.junit.as_deref());
                self.own_junit.extend(file.map(junit::Version::of));
            }
            _ => {}
        }
        self.outbox.update(JobUpdate::Forked { session, update }).await;
    }

    /// Passes on the messages that have arrived, and then the output.
    async fn receive(&mut self) {
        for id in self.sessions.keys().copied().collect::<Vec<_>>() {
            let messages = self.sessions.get_mut(&id).map(AttachedSession::receive);
            for message in messages.unwrap_or_default() {
                self.on_message(id, message).await;
            }
        }
        self.output.show_due(self.outbox).await;
    }

    async fn on_message(&mut self, id: SessionId, message: Result<AttachedMessage, String>) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let update = match message {
            Err(error) => SessionUpdate::Unreadable { error },
            Ok(AttachedMessage::Offered(offer)) => {
                if let Some(connection) = self.sessions.remove(&id).and_then(|it| it.connection) {
                    self.calls.start(id, offer, connection);
                }
                return;
            }
            // Only the parent of a forked call sends this, to that call's task.
            Ok(AttachedMessage::Signalled { .. }) => return,
            Ok(AttachedMessage::WritesJunit { path }) => return session.junit = Some(path),
            Ok(AttachedMessage::Assigned { ids, shard }) => SessionUpdate::Assigned { ids, shard },
            Ok(AttachedMessage::Joined(info)) => {
                let rank = Role::from_variables(|name| info.variables.get(name).cloned());
                let rank = rank.filter(|role| Some(role) != self.inherited_role.as_ref());
                let role = info.xdist_run.clone().map(|run| Role::XdistWorker { run }).or(rank);
                let can_resume = session.is_leader && !info.captures_output && role.is_none();
                session.info = info;
                SessionUpdate::Joined { role, can_resume }
            }
            Ok(AttachedMessage::Delegated(())) => SessionUpdate::Delegated,
            Ok(AttachedMessage::Announced { ids }) => SessionUpdate::Announced { ids },
            Ok(AttachedMessage::RankOutput { rank, test, lines }) => {
                return self.outbox.emit(Event::RankOutput { rank, test, lines }).await;
            }
            Ok(AttachedMessage::OutsideFiles { names }) => {
                return self.outbox.emit(Event::OutsideFiles(names)).await;
            }
            Ok(AttachedMessage::Declared { lines }) => {
                return super::output::declare_secrets(&lines, self.outbox).await;
            }
            Ok(AttachedMessage::Progress(mut progress)) => {
                if let Progress::Done { .. } = progress {
                    self.own_junit.extend(session.junit.as_deref().map(junit::Version::of));
                } else if let Progress::Started { .. } = progress {
                    self.output.on_test_started();
                } else if let Progress::Finished { last, .. } = &mut progress
                    && last.outcome.is_failure()
                    && !session.info.captures_output
                {
                    // The session waits to be resumed, so the pipe holds the rest of its output.
                    last.output = Some(self.output.recent()).filter(|text| !text.trim().is_empty());
                }
                SessionUpdate::Progress(progress)
            }
        };
        session.is_done = match &update {
            SessionUpdate::Progress(Progress::Done { .. }) => true,
            // unittest says that it is done once it has loaded its tests, in case it stops there.
            SessionUpdate::Announced { .. }
            | SessionUpdate::Progress(Progress::Collecting { .. }) => false,
            _ => session.is_done,
        };
        self.outbox.update(JobUpdate::Watched { session: id, update }).await;
    }

    async fn report_ended_sessions(&mut self) {
        while let Some(killed) = self.kills.try_join_next() {
            self.report_killed(killed.unwrap_or_default()).await;
        }
        let vanished = self.sessions.iter().filter(|(_, session)| session.has_vanished());
        let mut vanished: Vec<_> =
            vanished.map(|(&id, session)| (id, session.fatal_signal())).collect();
        // A crash is reported first, since a launcher ends the other ranks because of it.
        vanished.sort_by_key(|(_, signal)| signal.is_none());
        for (id, signal) in vanished {
            self.report_exit(id, Ending::Vanished { signal }, Evidence::default()).await;
        }
    }

    async fn report_killed(&mut self, killed: Vec<(SessionId, Evidence)>) {
        for (id, evidence) in killed {
            if let Some(after) = self.sessions.get(&id).and_then(|session| session.timed_out) {
                self.report_exit(id, Ending::TimedOut { after }, evidence).await;
            }
        }
    }

    async fn report_exit(&mut self, id: SessionId, ending: Ending, evidence: Evidence) {
        let Some(session) = self.sessions.remove(&id) else { return };
        let report = session.into_report(ending, evidence, &self.output.recent());
        let update = SessionUpdate::Exited { report };
        self.outbox.update(JobUpdate::Watched { session: id, update }).await;
    }

    /// Reads what is left once the tree is over, and reports the exit of each remaining session.
    async fn close(mut self, report: ExitReport) -> ExitReport {
        let give_up = Instant::now() + DRAIN_LIMIT;
        self.receive().await;
        while self.output.is_open() && Instant::now() < give_up {
            let _ = timeout(POLL_INTERVAL, self.output.wait()).await;
            self.receive().await;
        }
        while let Ok(Some(killed)) = timeout(DRAIN_LIMIT, self.kills.join_next()).await {
            self.report_killed(killed.unwrap_or_default()).await;
        }
        self.output.show_rest(self.outbox).await;
        while let Some((&id, session)) = self.sessions.first_key_value() {
            let ending = match (&report.ending, session.fatal_signal()) {
                (ending, _) if session.is_leader => ending.clone(),
                (Ending::Exited(_), signal @ Some(_)) => Ending::Vanished { signal },
                (Ending::Exited(_), None) => Ending::Interrupted,
                (ending, _) => ending.clone(),
            };
            let evidence = Evidence { stacks: report.stacks.clone(), ..Evidence::default() };
            self.report_exit(id, ending, evidence).await;
        }
        let output = self.output.recent();
        let unreported_failure = self.output.summaries.and_then(FailedSummaries::unreported);
        ExitReport { output, unreported_failure, ..report }
    }
}
