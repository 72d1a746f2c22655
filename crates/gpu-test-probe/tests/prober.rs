//! The parent's side, with shell scripts for children. The real child is tested end to end.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use gpu_test_probe::{FaultKind, Gpu, Health, Prober};
use rustix::process::{Pid, test_kill_process};

fn prober(script: &str) -> Prober {
    let script = format!("tell() {{ echo \"gpu-test-probe $1\"; }}; {script}");
    Prober::new("/bin/sh", ["-c", &script, "sh"], [("PATH", "/usr/bin:/bin")])
}

fn gpu(visible_as: &str) -> Gpu {
    let mut gpu = Gpu::default();
    gpu.visible_as = visible_as.into();
    gpu
}

async fn wait_for(condition: impl Fn() -> bool) {
    let polling = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_mins(1), polling).await.unwrap();
}

#[tokio::test]
async fn a_check_shows_the_child_one_gpu_and_can_be_spawned() {
    let prober = prober(
        r#"case "$1 $CUDA_VISIBLE_DEVICES" in
             "check GPU-6f") tell '{"done": {"health": {"state": "healthy"}}}';;
             *) tell '{"done": "no-gpu"}';;
           esac"#,
    );
    assert_eq!(prober.check(&gpu("3")).await.fault().unwrap().kind, FaultKind::Lost);
    let check = tokio::spawn(async move { prober.check(&gpu("GPU-6f")).await });
    assert_eq!(check.await.unwrap(), Health::Healthy);
}

#[tokio::test]
async fn a_child_that_prints_for_ever_without_answering_has_hung() {
    let prober = prober("yes retrying").deadline(Duration::from_millis(200));
    assert_eq!(prober.check(&gpu("0")).await.fault().unwrap().kind, FaultKind::Hang);
}

#[tokio::test]
async fn a_child_that_cannot_start_is_not_a_machine_without_gpus() {
    let machine = Prober::new("/nowhere", ["probe"], [("A", "b")]).probe().await;
    assert!(machine.fault.unwrap().reason.contains("cannot start /nowhere"));
}

#[tokio::test]
async fn a_watch_adds_up_a_processs_gpus_and_ends_when_dropped() {
    let watch = prober(
        r#"use="{\"pid\": $$, \"memory\": 5}" unknown="{\"pid\": 1, \"memory\": null}"
           tell "{\"sample\": [[\"a\", $use], [\"b\", $use], [\"a\", $unknown]]}"; exec sleep 600"#,
    )
    .watch();
    wait_for(|| !watch.latest().is_empty()).await;
    let [(pid, 10)] = watch.latest()[..] else { panic!("{:?}", watch.latest()) };
    drop(watch);
    let pid = Pid::from_raw(pid.cast_signed()).unwrap();
    wait_for(|| test_kill_process(pid).is_err()).await;
}
