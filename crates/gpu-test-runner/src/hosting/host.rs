//! Tends one job's process tree, and the guests in it, from its start to its end.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::process::Command;
use std::time::Duration;

use gpu_test_process::{Output, Process, Tree};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::guest::{self, Guest};
use super::injection::variable;
use crate::Event;
use crate::death::{Death, Ending};
use crate::output::Uncaptured;
use crate::protocol::attached::AttachedMessage;
use crate::protocol::progress::Progress;
use crate::schedule::WorkerId;
use crate::supervisor::{News, Outbox};
use crate::system::channel::{Connection, Listener};
use crate::tally::{GuestId, Input, Seat};
use crate::worker::clear_up;

const CHUNK: usize = 1 << 16;
/// Guests are not our children, so their ends have to be looked for.
const ROUND: Duration = Duration::from_millis(20);
/// How long to read on once the tree is over. Only a process that cannot be killed takes this long.
const LAST_WORDS: Duration = Duration::from_millis(300);

pub(super) enum Wish {
    Resume(GuestId),
    /// End these guests, which have passed this limit.
    Evict(Vec<GuestId>, Duration),
    End(Ending),
}

pub(super) async fn tend(
    id: WorkerId,
    command: Command,
    mut listener: Listener,
    mut wishes: mpsc::UnboundedReceiver<Wish>,
    outbox: &Outbox<Input>,
) -> io::Result<Death> {
    let inherited = Seat::of(|name| variable(&command, name)?.into_string().ok());
    let (mut tree, pipe) = Tree::spawn(command).await?;
    let mut host = Host {
        id,
        outbox,
        inherited,
        leader: tree.processes().first().copied(),
        guests: BTreeMap::new(),
        arrivals: 0,
        evictions: JoinSet::new(),
        pipe: Some(pipe),
        unplaced: Vec::with_capacity(CHUNK),
        written: Uncaptured::new(),
    };
    let ending = loop {
        tokio::select! {
            biased;
            Ok((socket, pid)) = listener.accept() => host.admit(socket, pid, &tree.processes()),
            exit = tree.wait() => break Ending::Exited(exit),
            Some(wish) = wishes.recv() => {
                if let Some(why) = host.grant(wish) {
                    break why;
                }
            }
            () = host.pause() => {}
        }
        host.listen().await;
        host.see_off().await;
    };
    host.listen().await;
    host.see_off().await;

    // From here on it is the job's end that ends a guest.
    let guests = host.guests.values().filter_map(|guest| guest.process).collect();
    let mut clearing = pin!(clear_up(tree, ending, Some(guests), outbox));
    let (ending, stacks) = loop {
        tokio::select! {
            biased;
            Ok((socket, pid)) = listener.accept() => host.admit(socket, pid, &[]),
            cleared = &mut clearing => break cleared,
            () = host.pause() => {}
        }
        host.listen().await;
    };
    Ok(host.close(ending, stacks).await)
}

struct Host<'a> {
    id: WorkerId,
    outbox: &'a Outbox<Input>,
    /// A seat that the whole job has, as in a Slurm batch script, makes no guest a rank.
    inherited: Option<Seat>,
    leader: Option<Process>,
    guests: BTreeMap<GuestId, Guest>,
    arrivals: usize,
    evictions: JoinSet<Vec<(GuestId, String)>>,
    pipe: Option<Output>,
    /// Output that waits for the messages sent before it, which tell whose it is.
    unplaced: Vec<u8>,
    written: Uncaptured,
}

impl Host<'_> {
    fn admit(&mut self, socket: Connection, pid: Option<i32>, ours: &[Process]) {
        let process = ours.iter().find(|process| Some(process.id()) == pid).copied();
        let is_leader = self.leader.is_some_and(|leader| Some(leader.id()) == pid);
        self.guests.insert(self.arrivals, Guest::new(socket, process, is_leader));
        self.arrivals += 1;
    }

    /// Returns how the whole job is to end, if it is.
    fn grant(&mut self, wish: Wish) -> Option<Ending> {
        match wish {
            Wish::End(why) => return Some(why),
            Wish::Resume(id) => self.guests.get_mut(&id)?.resume(),
            Wish::Evict(ids, after) => {
                let mut doomed = Vec::new();
                for (&id, guest) in self.guests.iter_mut().filter(|(id, _)| ids.contains(id)) {
                    // One that a daemon such as Slurm's started can be ended only by its launcher.
                    let Some(process) = guest.process else {
                        return Some(Ending::TimedOut { after });
                    };
                    guest.evicted = Some(after);
                    doomed.push((id, process));
                }
                self.evictions.spawn(guest::evict(doomed));
            }
        }
        None
    }

    /// Waits for output, or for the next round. Safe to cancel.
    async fn pause(&mut self) {
        let Some(pipe) = &mut self.pipe else { return sleep(ROUND).await };
        if let Ok(Ok(0) | Err(_)) = timeout(ROUND, pipe.read_buf(&mut self.unplaced)).await {
            self.pipe = None;
        }
    }

    /// Passes on messages, and then output.
    async fn listen(&mut self) {
        for id in self.guests.keys().copied().collect::<Vec<_>>() {
            for message in self.guests.get_mut(&id).map(Guest::hear).unwrap_or_default() {
                self.pass_on(id, message).await;
            }
        }
        self.place_output();
        if self.written.is_full() || self.written.due().is_some_and(|due| due <= Instant::now()) {
            let lines = self.written.take_lines();
            self.show(lines).await;
        }
    }

    async fn pass_on(&mut self, id: GuestId, message: AttachedMessage) {
        let Some(guest) = self.guests.get_mut(&id) else { return };
        let input = match message {
            AttachedMessage::Joined(joined) => {
                let seat = joined.xdist_run.clone().map(Seat::Teammate).or_else(|| {
                    Seat::of(|name| joined.variables.get(name).cloned())
                        .filter(|seat| Some(seat) != self.inherited.as_ref())
                });
                guest.joined = joined;
                Input::Joined(self.id, id, seat)
            }
            AttachedMessage::Announced { ids } => Input::Announced(self.id, id, ids),
            AttachedMessage::WillExit => Input::WillExit(self.id, id),
            AttachedMessage::RankOutput { rank, test, lines } => {
                let _ =
                    self.outbox.send(News::Event(Event::RankOutput { rank, test, lines })).await;
                return;
            }
            AttachedMessage::Progress(mut progress) => {
                guest.is_done |= matches!(progress, Progress::Done { .. });
                if let Progress::Started { .. } = progress {
                    self.written.forget_recent();
                } else if let Progress::Finished { last, .. } = &mut progress
                    && last.outcome.is_failure()
                    && !guest.joined.captures_output
                {
                    // The guest waits for us now, so the pipe holds the rest of its output.
                    last.output = Some(self.recent()).filter(|text| !text.trim().is_empty());
                }
                Input::Progress(self.id, id, progress)
            }
        };
        self.tell(input).await;
    }

    /// Reports the guests that have ended.
    async fn see_off(&mut self) {
        while let Some(evicted) = self.evictions.try_join_next() {
            self.see_off_evicted(evicted.unwrap_or_default()).await;
        }
        let has_left = |guest: &Guest| {
            guest.has_hung_up && guest.evicted.is_none() && (guest.is_done || !guest.is_leader)
        };
        let left = self.guests.iter().filter(|(_, guest)| has_left(guest));
        let mut left: Vec<_> = left.map(|(&id, guest)| (id, guest.fatal_signal())).collect();
        // A crash came before the ends that a launcher has brought about.
        left.sort_by_key(|(_, signal)| signal.is_none());
        for (id, signal) in left {
            self.report_end(id, Ending::Vanished(signal), String::new()).await;
        }
    }

    async fn see_off_evicted(&mut self, evicted: Vec<(GuestId, String)>) {
        for (id, stacks) in evicted {
            if let Some(after) = self.guests.get(&id).and_then(|guest| guest.evicted) {
                self.report_end(id, Ending::TimedOut { after }, stacks).await;
            }
        }
    }

    async fn report_end(&mut self, id: GuestId, ending: Ending, stacks: String) {
        let Some(guest) = self.guests.remove(&id) else { return };
        let death = guest.into_death(ending, stacks, &self.recent());
        self.tell(Input::Left(self.id, id, death)).await;
    }

    async fn close(mut self, ending: Ending, stacks: String) -> Death {
        let give_up = Instant::now() + LAST_WORDS;
        self.listen().await;
        while self.pipe.is_some() && Instant::now() < give_up {
            self.pause().await;
            self.listen().await;
        }
        while let Ok(Some(evicted)) = timeout(LAST_WORDS, self.evictions.join_next()).await {
            self.see_off_evicted(evicted.unwrap_or_default()).await;
        }
        let rest = self.written.take_rest();
        self.show(rest).await;
        while let Some((&id, guest)) = self.guests.first_key_value() {
            let why = match (&ending, guest.fatal_signal()) {
                (Ending::Exited(_), _) if guest.is_leader => ending.clone(),
                (Ending::Exited(_), signal @ Some(_)) => Ending::Vanished(signal),
                (Ending::Exited(_), None) => Ending::Interrupted,
                _ => ending.clone(),
            };
            self.report_end(id, why, stacks.clone()).await;
        }
        Death { ending, stacks, output: self.written.recent() }
    }

    /// The output since the latest test began, with what is still in the pipe.
    fn recent(&mut self) -> String {
        self.place_output();
        if let Some(pipe) = &mut self.pipe {
            pipe.read_now(&mut self.unplaced);
        }
        self.place_output();
        self.written.recent()
    }

    fn place_output(&mut self) {
        if !self.unplaced.is_empty() {
            self.written.push(&self.unplaced);
            self.unplaced.clear();
        }
    }

    async fn show(&self, text: String) {
        if !text.trim().is_empty() {
            let _ = self.outbox.send(News::Event(Event::Output(text))).await;
        }
    }

    async fn tell(&self, input: Input) {
        let _ = self.outbox.send(News::Input(input)).await;
    }
}
