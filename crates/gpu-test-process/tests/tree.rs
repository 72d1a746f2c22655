//! Real process trees, started through `sh`.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

use std::process::Command;

use gpu_test_process::{Exit, Output, Tree};
use tokio::io::AsyncReadExt;

async fn sh(script: &str) -> (Tree, Output) {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    Tree::spawn(command).await.unwrap()
}

async fn read_to_end(mut output: Output) -> String {
    let mut text = String::new();
    output.read_to_string(&mut text).await.unwrap();
    text
}

#[tokio::test]
async fn both_streams_arrive_in_order_and_stdin_is_empty() {
    let (mut tree, output) = sh("echo a; echo b >&2; cat; echo c").await;
    assert_eq!(read_to_end(output).await, "a\nb\nc\n");
    assert_eq!(tree.wait().await, Exit::Code(0));
}

#[tokio::test]
async fn running_a_command_gives_all_its_output_though_a_child_keeps_the_pipe_open() {
    let mut command = Command::new("sh");
    command.args(["-c", "sleep 600 & seq 100000; exit 3"]);
    let mut printed = Vec::new();
    let exit = Tree::run(command, |bytes| printed.extend_from_slice(bytes)).await.unwrap();
    assert_eq!(exit, Exit::Code(3));
    assert_eq!(String::from_utf8(printed).unwrap().lines().count(), 100_000);
}

#[tokio::test]
async fn a_signal_is_reported_by_name() {
    let (mut tree, _output) = sh("kill -TERM $$").await;
    assert_eq!(tree.wait().await.to_string(), "SIGTERM");
}

#[tokio::test]
async fn a_missing_program_is_an_error() {
    let error = Tree::spawn(Command::new("/no/such/program")).await.unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_daemon_is_found_and_ended_while_another_tree_is_left_alone() {
    let (bystander, _its_output) = sh("exec sleep 60").await;
    let (mut tree, _output) = sh("(env -i setsid sleep 60 &)").await;
    tree.wait().await;
    assert!(!tree.settle(std::time::Duration::from_millis(20)).await);
    let [daemon] = tree.processes()[..] else { panic!("expected one process") };

    assert_eq!(tree.end().await, []);
    assert!(!daemon.is_running());
    assert_eq!(bystander.processes().iter().filter(|process| process.is_running()).count(), 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_child_that_kills_its_own_group_spares_the_keeper() {
    let (mut tree, _output) = sh("setsid sh -c 'sleep 60 &'; kill -KILL 0").await;
    assert_eq!(tree.wait().await, Exit::Signal(gpu_test_process::Signal::KILL));
    assert!(tree.processes().iter().any(gpu_test_process::Process::is_running));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn dropping_a_tree_kills_every_level_of_it() {
    let (tree, mut output) = sh("sh -c 'setsid sleep 600 & echo; wait' & wait").await;
    output.read_u8().await.unwrap();
    drop(tree);
    // Each of them holds the pipe open for as long as it lives.
    let closed = tokio::time::timeout(std::time::Duration::from_mins(1), read_to_end(output)).await;
    assert_eq!(closed.unwrap(), "");
}
