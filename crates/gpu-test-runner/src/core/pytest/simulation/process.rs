//! What a simulated worker does when it is started or instructed, unless a fault comes first.

use std::collections::VecDeque;

use gpu_test_process::Exit;
use gpu_test_report::{Attempt, Cause, Outcome};

use super::suite::{Need, location};
use super::{Defect, World};
use crate::protocol::{
    CollectedTest, Conclusion, Conftests, Control, Ending, HostEvent, Instruction, Lack, Progress,
    Resources, Scope, WorkerId, WorkerSpec, WorkerUpdate,
};

/// One thing that a worker does.
#[allow(clippy::large_enum_variant, reason = "most steps are of the large variant")]
pub(super) enum Step {
    Send(WorkerUpdate),
    Exit(Ending),
}

pub(super) fn progress(message: Progress) -> Step {
    Step::Send(WorkerUpdate::Progress(message))
}

pub(super) fn control(message: Control) -> Step {
    Step::Send(WorkerUpdate::Control(message))
}

/// The steps of a session that ends with this exit code.
pub(super) fn exit_with(exit_code: i32) -> [Step; 2] {
    let done = Progress::Done { exit_code, will_exit: true };
    [progress(done), Step::Exit(Ending::Exited(Exit::Code(exit_code)))]
}

/// A simulated worker. `script` is what it is going to do, unless a fault comes first.
#[derive(Default)]
#[allow(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct Process {
    pub(super) script: VecDeque<Step>,
    pub(super) forked: bool,
    pub(super) hung: bool,
    pub(super) dying: bool,
    pub(super) failed: bool,
    /// Whether the worker has said that it is leaving, after which its messages do not count.
    pub(super) dismissed: bool,
    /// Whether such a message was garbled. If it was a request, only the time limit ends the worker.
    pub(super) garbled_on_its_way_out: bool,
    pub(super) is_controller: bool,
    pub(super) is_collector: bool,
    pub(super) is_narrowed: bool,
    pub(super) shares_gpu: bool,
    /// Whether the worker has started a test, and so is using its GPUs.
    pub(super) is_testing: bool,
    /// What a worker is going to do once its controller has let it join.
    pub(super) after_joining: VecDeque<Step>,
    /// The tests that the worker has been told to show its plugins.
    pub(super) selection: Option<Vec<String>>,
    pub(super) reserved: Option<String>,
    /// The greatest request among the tests that the worker has started.
    pub(super) resources: Resources,
}

impl Process {
    pub(super) fn waits_for_others(&self) -> bool {
        self.is_controller || self.is_narrowed || !self.after_joining.is_empty()
    }
}

impl World {
    pub(super) fn start(&mut self, id: WorkerId, gpus: Vec<usize>, spec: &WorkerSpec) {
        assert!(!self.cancelled, "a worker was started after the cancellation");
        assert!(self.workers().count() < self.pytest.workers && spec.slot < self.pytest.workers);
        assert_eq!(spec.has_controller, id > 0 && self.processes.contains_key(&0));
        assert!(
            self.processes.values().all(|process| !process.resources.alone)
                || self.pytest.workers == 1
        );
        for gpu in &gpus {
            assert!(!self.sick.contains(gpu), "a sick GPU was leased");
            if let Some(share) = self.options.gpus.per_worker.filter(|_| !spec.is_collector) {
                assert!(
                    self.holders(*gpu).count() < share.workers_per_gpu(),
                    "a GPU is over-leased"
                );
                assert!(self.holders(*gpu).all(|process| process.resources.gpus.is_none()));
            }
        }
        self.leases.insert(id, gpus);
        let in_scope = |&file: &usize| match &spec.scope {
            Scope::All => !spec.skip.contains(&location(file).path),
            Scope::File(only) => only.path == location(file).path,
            Scope::Listing(_) | Scope::Nothing => false,
        };
        let collecting = |location| progress(Progress::Collecting { location });
        let mut script = vec![collecting(None), control(Control::Configured(self.pytest.clone()))];
        let spawned = || [Step::Send(WorkerUpdate::Spawned)].into_iter();
        if spec.may_control && self.pytest.workers > 1 {
            let script = spawned().chain(script).chain([control(Control::Controlling)]).collect();
            self.processes
                .insert(id, Process { script, is_controller: true, ..Process::default() });
            return;
        }
        script
            .extend((0..self.files).filter(in_scope).map(|file| collecting(Some(location(file)))));
        let failed = self.defect == Some(Defect::Collection) && in_scope(&0);
        if failed {
            let attempt = Attempt::new(Outcome::Error);
            script.push(progress(Progress::Uncollected { id: "f0.py::Class".into(), attempt }));
        }
        script.push(collecting(None));
        let locations = (0..self.files).map(location);
        script.push(control(if spec.scope == Scope::Listing(None) {
            Control::Listed {
                files: locations.collect(),
                folders: Vec::new(),
                spare: Vec::new(),
                conftests: Conftests::default(),
                filters: Vec::new(),
            }
        } else {
            let cases = self.cases.iter().filter(|case| spec.report_tests && in_scope(&case.file));
            let tests = cases
                .filter(|case| !spec.is_narrowed || case.need != Some(Need::AllGpusToExist))
                .map(|case| CollectedTest {
                    conditions: None,
                    parameters: None,
                    id: case.id.clone(),
                    file: case.file,
                    group: case.group.clone(),
                    chain: None,
                    resources: case.resources,
                })
                .collect();
            Control::Collected { files: locations.map(|file| file.path).collect(), tests }
        }));
        script.push(control(if spec.is_part { Control::Selecting } else { Control::Ready }));
        let mut process = Process { forked: !spec.is_cold, failed, ..Process::default() };
        process.is_collector = spec.is_collector;
        process.is_narrowed = spec.is_narrowed;
        process.shares_gpu = spec.shares_gpu;
        process.script.extend(spawned());
        if spec.has_controller {
            process.after_joining.extend(script);
        } else {
            process.script.extend(script);
        }
        self.processes.insert(id, process);
    }

    pub(super) fn instruct(&mut self, id: WorkerId, instruction: Instruction) {
        // The core may answer a process that has exited, while its GPUs are being checked.
        let Some(mut process) = self.processes.remove(&id) else { return };
        let script = match instruction {
            Instruction::Join { .. } => std::mem::take(&mut process.after_joining).into(),
            Instruction::Select { tests } => {
                process.selection = Some(tests);
                vec![control(Control::Ready)]
            }
            Instruction::Run { tests, next, .. } => {
                self.run_tests(&mut process, &tests, next.as_ref())
            }
            Instruction::Stop {} if process.is_controller => exit_with(2).into(),
            Instruction::Stop {} => vec![control(Control::Leaving)],
            Instruction::Debug {} => unreachable!("no simulated test enters the debugger"),
            Instruction::Return {} => unreachable!("no simulated worker goes on as a program"),
            Instruction::CatchUp { events } => {
                self.replay(id, events).into_iter().chain([control(Control::Ready)]).collect()
            }
            Instruction::Conclude { host } => {
                if let Some(Conclusion { events, failures, .. }) = host {
                    assert!(self.processes.is_empty(), "the host is not the last");
                    self.replay(id, events);
                    self.host = Some(id);
                    process.failed |= failures > 0;
                }
                exit_with((process.failed || self.defect == Some(Defect::Session)).into()).into()
            }
        };
        if !process.dying {
            process.script.extend(script);
        }
        self.processes.insert(id, process);
    }

    fn replay(&mut self, host: WorkerId, events: Vec<HostEvent>) -> Vec<Step> {
        let mut steps = Vec::new();
        for event in events {
            match event {
                HostEvent::Result(result) => self.replayed.entry(host).or_default().push(result.id),
                HostEvent::WorkerStarted { worker, .. } => {
                    steps.push(control(Control::NodeConfigured { worker, setup: String::new() }));
                }
                HostEvent::WorkerEnded { .. } => {}
            }
        }
        steps
    }

    fn run_tests(
        &mut self,
        process: &mut Process,
        tests: &[String],
        next: Option<&String>,
    ) -> Vec<Step> {
        let mut script = Vec::new();
        assert!(
            process.reserved.take().is_none_or(|reserved| reserved == tests[0]),
            "a reservation was broken"
        );
        let mut leaves = false;
        for (index, test) in tests.iter().enumerate() {
            let is_broken = self.defect == Some(Defect::Test) && *test == self.cases[0].id;
            let lack = match self.cases.iter().find(|case| case.id == *test).unwrap().need {
                Some(Need::AllGpusToRun) if process.is_narrowed => Some(Lack::Gpus),
                Some(Need::OwnGpu) if process.shares_gpu => Some(Lack::Memory),
                _ => None,
            };
            let fails = self.is_fault() || is_broken || lack == Some(Lack::Memory);
            let mut attempt = Attempt::new(if fails { Outcome::Failed } else { Outcome::Passed });
            attempt.message = Some(test.clone());
            if lack == Some(Lack::Gpus) && !fails {
                attempt.outcome = Outcome::Skipped;
            }
            if fails && !is_broken && lack.is_none() && self.rng.bool() {
                attempt.cause = Some(Cause::Device);
            }
            script.push(progress(Progress::Started {
                id: test.clone(),
                line: None,
                timeout: None,
            }));
            script.push(progress(Progress::Finished {
                last: attempt,
                earlier: Vec::new(),
                unmet: Vec::new(),
                lack: lack.filter(|&lack| lack == Lack::Memory),
            }));
            process.reserved = tests.get(index + 1).or(next).cloned();
            if fails {
                process.failed |= self.options.retries == 0 && lack != Some(Lack::Memory);
                leaves = lack.is_none() && self.rng.u8(..4) == 0;
                break;
            }
        }
        if leaves {
            script.push(control(Control::GpuContextLost));
        }
        script.push(control(if leaves { Control::Leaving } else { Control::Ready }));
        script
    }
}
