//! Requirements, against machines described by hand.
#![allow(clippy::unwrap_used)]

use gpu_test_probe::{Capability, Gpu, Hardware, Health, Machine, Obstacle};
use serde_json::{Value, json};

const GIB: u64 = 1 << 30;

/// Each GPU is an idle H100, but for the fields given.
fn machine(gpus: &[Value]) -> Machine {
    let mut machine = Machine::default();
    for (index, own) in gpus.iter().enumerate() {
        let mut gpu = json!({"index": index, "name": "H100", "compute_capability": "9.0",
                             "total_memory": 80 * GIB, "free_memory": 80 * GIB});
        gpu.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        machine.gpus.push(serde_json::from_value::<Gpu>(gpu).unwrap());
    }
    machine
}

fn idle() -> Value {
    json!({})
}

fn held() -> Value {
    json!({"free_memory": 9 * GIB, "processes": [{"pid": 48113, "memory": 71 * GIB}]})
}

fn sick() -> Value {
    json!({"health": {"state": "sick", "kind": "ecc", "reason": "bad memory"}})
}

fn needs(gpus: Option<usize>, gib: Option<u64>, capability: Option<&str>) -> Hardware {
    let mut needs = Hardware::default();
    needs.gpus = gpus;
    needs.free_memory = gib.map(|gib| gib * GIB);
    needs.compute_capability = capability.map(|text| text.parse().unwrap());
    needs
}

fn obstacles(needs: &Hardware, machine: &Machine) -> Vec<Obstacle> {
    needs.shortfalls(machine).iter().map(|shortfall| shortfall.obstacle).collect()
}

fn sentences(needs: &Hardware, machine: &Machine) -> Vec<String> {
    let shortfalls = needs.shortfalls(machine).into_iter();
    shortfalls
        .flat_map(|shortfall| [shortfall.summary].into_iter().chain(shortfall.details))
        .collect()
}

#[test]
fn everything_unmet_is_listed_together() {
    let machine = machine(&[json!({"compute_capability": "7.5", "total_memory": 16 * GIB})]);
    let needs = needs(Some(2), Some(40), Some("8"));
    assert_eq!(obstacles(&needs, &machine), [Obstacle::Unmet; 3]);
    assert_eq!(
        sentences(&needs, &machine),
        [
            "needs 2 GPUs, but 1 is visible",
            "needs 2 GPUs of compute capability 8.0 or more, but none has that",
            "GPU 0 (H100) has compute capability 7.5",
            "needs 2 GPUs with 40.0 GiB of memory, but none has that",
            "GPU 0 (H100) has 16.0 GiB in all",
        ]
    );
}

#[test]
fn one_gpu_has_to_meet_every_part() {
    let machine = machine(&[json!({"compute_capability": "7.5"}), json!({"total_memory": GIB})]);
    let needs = needs(None, Some(40), Some("8"));
    assert_eq!(obstacles(&needs, &machine), [Obstacle::Unmet]);
    assert_eq!(
        sentences(&needs, &machine),
        [
            "needs 1 GPU of compute capability 8.0 or more with 40.0 GiB of memory, but none has both",
            "GPU 0 (H100) has compute capability 7.5",
            "GPU 1 (H100) has 1.0 GiB in all",
        ]
    );
}

#[test]
fn a_value_that_is_not_reported_meets_no_requirement() {
    let silent = machine(&[json!({"compute_capability": null, "free_memory": null})]);
    for (needs, what) in [
        (needs(None, None, Some("8")), "compute capability"),
        (needs(None, Some(1), None), "free memory"),
    ] {
        assert!(!needs.admits(&silent.gpus[0]));
        assert_eq!(obstacles(&needs, &silent), [Obstacle::Unmet]);
        assert_eq!(
            sentences(&needs, &silent)[1],
            format!("GPU 0 (H100) does not report its {what}")
        );
    }
    assert_eq!(obstacles(&needs(Some(1), None, None), &silent), []);

    let full = json!({"free_memory": null, "health": {"state": "busy", "reason": "it is full"}});
    assert_eq!(obstacles(&needs(None, Some(1), None), &machine(&[full])), [Obstacle::Busy]);
}

#[test]
fn memory_that_another_job_holds_is_worth_waiting_for() {
    let machine = machine(&[idle(), held()]);
    let needs = needs(Some(2), Some(40), None);
    assert_eq!(obstacles(&needs, &machine), [Obstacle::Busy]);
    assert_eq!(
        sentences(&needs, &machine),
        [
            "needs 2 GPUs with 40.0 GiB free, but 1 is usable",
            "GPU 1 (H100) has 71.0 of 80.0 GiB in use by pid 48113",
        ]
    );
}

#[test]
fn a_sick_gpu_matters_only_when_the_others_cannot_make_up_for_it() {
    let machine = machine(&[idle(), held(), sick()]);
    let found = |count| obstacles(&needs(Some(count), Some(40), None), &machine);
    assert_eq!(found(1), []);
    assert_eq!(found(2), [Obstacle::Busy]);
    assert_eq!(found(3), [Obstacle::Sick]);
    assert_eq!(found(4), [Obstacle::Unmet]);
}

#[test]
fn a_sick_driver_is_not_a_machine_without_gpus() {
    let health: Health = serde_json::from_value(sick()["health"].clone()).unwrap();
    let mut machine = machine(&[]);
    assert_eq!(obstacles(&needs(None, None, Some("8.0")), &machine), [Obstacle::Unmet]);
    machine.fault = health.fault().cloned();
    assert_eq!(obstacles(&needs(None, None, Some("8.0")), &machine), [Obstacle::Sick]);
    assert_eq!(obstacles(&Hardware::default(), &machine), []);
}

#[test]
fn capabilities_compare_as_numbers() {
    let read = |text: &str| text.parse::<Capability>().ok();
    assert!(read("10.0").unwrap() > read(" 9 ").unwrap());
    assert_eq!(read("8.6"), Some(Capability::new(8, 6)));
    assert_eq!(["80", "sm_80", "8.", "8.0.1", ""].map(read), [None; 5]);
}
