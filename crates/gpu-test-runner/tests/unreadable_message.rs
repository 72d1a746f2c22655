//! A real pytest, in which a test writes a stray line to the connection with the runner.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a failure here fails the test")]

use std::time::Duration;

use gpu_test_report::{Outcome, Status};
use gpu_test_runner::{Event, Options, Work};

const TESTS: &str = r#"
import gc, os

def test_stray_line():
    for channel in gc.get_objects():
        if type(channel).__name__ in ("WorkerChannel", "AttachedChannel"):
            os.write(channel._fd, b"nonsense\n")

def test_next():
    pass
"#;

/// The suite's status, and its results in the order of their ids.
async fn run(work: impl Fn(&str) -> Work, fork: bool) -> (Status, Vec<(String, Outcome)>) {
    let python = std::env::var("GPU_TEST_PYTHON").unwrap_or("python3".into());
    let project = tempfile::tempdir().unwrap();
    std::fs::write(project.path().join("test_it.py"), TESTS).unwrap();
    let mut options = Options::new(&python, project.path());
    options.work = work(&python);
    options.fork = fork;
    options.timeout = Some(Duration::from_mins(1));
    let mut results = Vec::new();
    let on_event = |event| {
        if let Event::Finished(test) = event {
            results.push((test.id.replace("test_it.py::", ""), test.outcome));
        }
    };
    let summary = gpu_test_runner::run(&options, std::future::pending(), on_event).await.unwrap();
    results.sort_by(|(a, _), (b, _)| a.cmp(b));
    (summary.status, results)
}

fn shell(python: &str) -> Work {
    Work::Shell(format!("'{python}' -m pytest"))
}

#[tokio::test]
async fn an_unreadable_message_fails_a_pytest_suite_and_later_tests_still_run() {
    let expected = vec![
        ("(session)".into(), Outcome::Error),
        ("test_next".into(), Outcome::Passed),
        ("test_stray_line".into(), Outcome::Error),
    ];
    assert_eq!(run(|_| Work::Pytest, true).await, (Status::Failed, expected.clone()));
    if cfg!(target_os = "linux") {
        assert_eq!(run(shell, true).await, (Status::Failed, expected));
    }
}

#[tokio::test]
async fn an_unreadable_message_fails_a_watched_session_whose_tests_all_pass() {
    let expected = vec![
        ("(session)".into(), Outcome::Error),
        ("test_next".into(), Outcome::Passed),
        ("test_stray_line".into(), Outcome::Passed),
    ];
    assert_eq!(run(shell, false).await, (Status::Failed, expected));
}
