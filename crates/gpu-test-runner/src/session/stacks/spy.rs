//! Reads an interpreter's memory, with py-spy.

use std::fmt::Write;

use gpu_test_process::Process;
use py_spy::config::LockingStrategy;
use py_spy::{Config, Frame, PythonSpy};

pub(super) fn threads_of(process: Process) -> Result<String, String> {
    let config = Config { blocking: LockingStrategy::NonBlocking, ..Config::default() };
    // py-spy's `Pid` is signed on some systems, and unsigned on others.
    let pid = py_spy::Pid::from_ne_bytes(process.id().to_ne_bytes());
    let traces = PythonSpy::new(pid, &config).and_then(|mut spy| spy.get_stack_traces());
    let traces = traces.map_err(|error| error.to_string())?;
    // That is what comes of a Python that is newer than py-spy.
    if traces.iter().all(|trace| trace.frames.is_empty()) {
        return Err("no frame was found".into());
    }
    let mut text = String::new();
    // The interpreter lists its newest thread first.
    for trace in traces.iter().rev() {
        let name = trace.thread_name.clone().unwrap_or_else(|| format!("{:#x}", trace.thread_id));
        let _ = writeln!(text, "Thread {name} (most recent call first):");
        for Frame { filename, line, name, .. } in &trace.frames {
            let _ = writeln!(text, "  File \"{filename}\", line {line} in {name}");
        }
    }
    Ok(text)
}
