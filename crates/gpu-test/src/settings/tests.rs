//! Precedence and errors, tested on the resolved settings.

use std::time::Duration;

use clap::Parser;
use gpu_test_env::Environment;
use gpu_test_runner::{Isolation, Options, Work};

use super::{RunSettings, RunSpec, SuiteKind};
use crate::base::error::{Failure, Fault, Result};
use crate::base::values::Order;
use crate::cli::{Cli, Command};
use crate::config::ConfigFile;
use crate::console::Console;

fn spec(yaml: &str, flags: &[&str]) -> Result<RunSpec> {
    let Command::Run(args) = Cli::parse_from([&["gpu-test", "run"], flags].concat()).command else {
        unreachable!()
    };
    let file = ConfigFile { path: "gpu-test.yml".into(), text: yaml.into() };
    let config = file.for_platform(args.setup.environment.platform.as_deref())?;
    RunSpec::new(*args, config, None)
}

/// Resolves `yaml` under `flags`, in a process whose only variable is `INHERITED=outside`.
fn resolve(yaml: &str, flags: &[&str]) -> Result<RunSettings> {
    let spec = spec(yaml, flags)?;
    let mut inherited = Environment::default();
    inherited.set("INHERITED", "outside");
    RunSettings::resolve(&spec, spec.environments(inherited, &Console::for_data())?)
}

/// One value from the runner's options of each suite.
fn of_each_suite<T>(yaml: &str, flags: &[&str], value: impl Fn(&Options) -> T) -> Vec<T> {
    resolve(yaml, flags)
        .unwrap()
        .suites
        .iter()
        .map(|suite| value(&suite.before_setup.runner))
        .collect()
}

fn titles(yaml: &str, flags: &[&str]) -> Vec<String> {
    resolve(yaml, flags).unwrap().suites.into_iter().map(|suite| suite.title).collect()
}

fn variable(yaml: &str, flags: &[&str], name: &str) -> Option<String> {
    resolve(yaml, flags).unwrap().suites[0].env.before_setup().unwrap().variables.get(name)
}

fn error(yaml: &str, flags: &[&str]) -> Failure {
    let failure = resolve(yaml, flags).err().expect("the settings should be refused");
    assert_eq!(failure.fault, Fault::Usage, "{failure}");
    failure
}

const LEVELS: &str = "
retries: 1
platforms:
  cuda:
    retries: 2
    suites:
      c: {retries: 4}
suites:
  a: {pytest: }
  b: {pytest: , retries: 3}
  c: {pytest: , retries: 3}
  d:
    pytest:
    retries: 3
    variants: {speed: {fast: {retries: 5}, slow: }}
";

#[test]
fn the_most_specific_level_wins() {
    let retries = |flags| of_each_suite(LEVELS, flags, |options| options.retries);
    assert_eq!(retries(&[]), [1, 3, 3, 5, 3]);
    assert_eq!(retries(&["--platform", "cuda"]), [2, 3, 4, 5, 3]);
}

#[test]
fn a_flag_outranks_every_level() {
    let flags = ["--platform", "cuda", "--retries", "0"];
    assert_eq!(of_each_suite(LEVELS, &flags, |options| options.retries), [0; 5]);

    let yaml = "{timeout: 1m, isolate: file, workers: 2, order: likely-failures, deadline: 1h}";
    let flags = ["--timeout=5", "--isolate=test", "-j3", "--order=collected", "--deadline=2m"];
    let settings = resolve(yaml, &flags).unwrap();
    let runner = &settings.suites[0].before_setup.runner;
    assert_eq!(runner.timeout, Some(Duration::from_secs(5)));
    assert_eq!(runner.isolation, Isolation::Test);
    assert_eq!(runner.workers.map(usize::from), Some(3));
    assert_eq!(settings.suites[0].order, Order::Collected);
    assert_eq!(settings.deadline, Some(Duration::from_mins(2)));
}

#[test]
fn a_time_of_zero_lifts_the_limit_of_a_lower_level() {
    let yaml = "{timeout: 1m, suites: {a: {pytest: , timeout: 0}, b: {pytest: }}}";
    let timeouts = |flags| of_each_suite(yaml, flags, |options| options.timeout);
    assert_eq!(timeouts(&[]), [None, Some(Duration::from_mins(1))]);
    assert_eq!(timeouts(&["--timeout=0"]), [None, None]);
}

#[test]
fn the_deadline_of_the_run_is_not_that_of_each_suite() {
    let yaml = "{deadline: 1h, suites: {a: {pytest: }, b: {pytest: , deadline: 5m}}}";
    assert_eq!(
        of_each_suite(yaml, &[], |options| options.deadline),
        [None, Some(Duration::from_mins(5))]
    );
}

#[test]
fn with_no_suite_there_is_one_that_runs_pytest() {
    let settings = resolve("", &["--", "-k", "fast"]).unwrap();
    let [suite] = &settings.suites[..] else { panic!("there should be one suite") };
    assert_eq!((suite.name.as_str(), suite.kind), ("default", SuiteKind::Pytest));
    assert_eq!(suite.before_setup.runner.pytest_args, ["-k", "fast"]);
}

#[test]
fn pytest_gets_its_own_words_then_args_then_those_of_the_command_line() {
    let yaml = "{env: {MARK: not slow}, suites: {a: {pytest: tests -m $MARK, args: -q}}}";
    let args = of_each_suite(yaml, &["--", "-x"], |options| options.pytest_args.clone());
    assert_eq!(args, [["tests", "-m", "not slow", "-q", "-x"]]);
}

#[test]
fn a_launcher_makes_pytest_one_command_even_if_it_expands_to_nothing_yet() {
    let yaml = "
suites:
  plain: {pytest: }
  blank: {pytest: , launcher: ' '}
  ranks: {pytest: , launcher: $FROM_SET_UP}
  files: {script: a.py}
  shell: {run: make test}
";
    let settings = resolve(yaml, &[]).unwrap();
    let kinds: Vec<_> = settings.suites.iter().map(|suite| suite.kind).collect();
    let [pytest, scripts, command] = [SuiteKind::Pytest, SuiteKind::Scripts, SuiteKind::Command];
    assert_eq!(kinds, [pytest, pytest, command, scripts, command]);
    assert!(
        matches!(&settings.suites[4].before_setup.runner.work, Work::Shell(text) if text == "make test")
    );
}

#[test]
fn suites_keep_the_order_of_the_file_however_they_are_chosen() {
    assert_eq!(titles(LEVELS, &["-i", "d,a"]), ["a", "d (speed=fast)", "d (speed=slow)"]);
    assert_eq!(titles(LEVELS, &["-f", "b", "-l", "c"]), ["b", "c"]);
    assert_eq!(titles(LEVELS, &["-x", "b", "d"]), ["a", "c"]);
    assert_eq!(error(LEVELS, &["-f", "c", "-l", "a"]).reason, "no suite is left to run");
}

#[test]
fn a_variable_follows_what_a_more_specific_level_makes_of_the_names_that_it_uses() {
    let yaml = "
env: {BACKEND: gloo, URL: $BACKEND://host, FLAGS: $INHERITED}
suites:
  a: {pytest: , env: {BACKEND: nccl, FLAGS: $FLAGS -O2}}
";
    assert_eq!(variable(yaml, &[], "URL").unwrap(), "nccl://host");
    assert_eq!(variable(yaml, &[], "FLAGS").unwrap(), "outside -O2");
}

#[test]
fn json_outranks_the_file_and_is_not_expanded() {
    let yaml = "{env: {A: file, B: $A}, suites: {a: {pytest: , env: {A: suite}}}}";
    let flags = ["--env-json", r#"{"A": "$INHERITED"}"#];
    assert_eq!(variable(yaml, &flags, "A").unwrap(), "$INHERITED");
    assert_eq!(variable(yaml, &flags, "B").unwrap(), "$INHERITED");
}

#[test]
fn requirements_merge_by_key_and_an_empty_version_opts_out() {
    let yaml = "
require: {gpus: 2, commands: nvcc, versions: {torch: '2.5', triton: '3.1'}}
suites:
  a: {pytest: , require: {gpus: 1, versions: {triton: ''}}}
";
    let settings = resolve(yaml, &["--torch-ver", "2.6"]).unwrap();
    let required = &settings.suites[0].before_setup.requirement;
    assert_eq!(required.describe(), ["1 GPU", "the command nvcc", "torch 2.6"]);
}

#[test]
fn a_suite_decides_on_its_own_coverage_even_against_the_flag() {
    let yaml =
        "suites: {a: {pytest: }, b: {pytest: , coverage: false}, c: {pytest: , coverage: true}}";
    let measured = |flags| -> Vec<_> {
        resolve(yaml, flags)
            .unwrap()
            .suites
            .iter()
            .map(|suite| suite.before_setup.coverage.is_some())
            .collect()
    };
    assert_eq!(measured(&[]), [false, false, true]);
    assert_eq!(measured(&["-c"]), [true, false, true]);
}

#[test]
fn one_shard_of_one_is_a_whole_run_unless_a_plan_made_it() {
    let is_part = |flags| spec("", flags).unwrap().is_part();
    assert!(!is_part(&["--shard=1/1"]));
    assert!(is_part(&["--shard=1/2"]));
    assert!(is_part(&["--shard=1/1", "--plan=plan.json"]));
}

#[test]
fn a_value_may_wait_for_a_variable_from_set_up_only_if_it_is_used_after_set_up() {
    assert_eq!(of_each_suite("timeout: $LATER", &[], |options| options.timeout), [None]);
    for key in ["deadline", "fail-fast", "order", "skip-drafts", "cache"] {
        let failure = error(&format!("{key}: $LATER"), &[]);
        assert!(
            failure.reason.starts_with("gpu-test.yml:1:") && failure.reason.contains("LATER"),
            "{failure}"
        );
    }
}

#[test]
fn a_wrong_value_is_refused_with_its_place_and_what_was_expected() {
    for (yaml, reason, hint) in [
        (
            "retries: many",
            "gpu-test.yml:1:10: invalid value `many`",
            "expected a whole number, 0 or more",
        ),
        ("\nisolate: all", "gpu-test.yml:2:10: invalid value `all`", "expected none, file or test"),
        ("too-few-gpus: warn", "gpu-test.yml:1:15: invalid value `warn`", "expected fail or skip"),
        (
            "fork: $INHERITED",
            "gpu-test.yml:1:7: invalid value `${INHERITED}`",
            "expected true or false",
        ),
        ("timout: 1m", "gpu-test.yml:1:1: unknown key `timout`", "did you mean `timeout`?"),
        (
            "suites: {a: {pytest: , run: make}}",
            "gpu-test.yml: suite `a` has more than one of `pytest`, `script` and `run`",
            "make it two suites",
        ),
        (
            "suites: {a: {run: make, args: -j}}",
            "gpu-test.yml:1:31: a `run` suite takes no `args`",
            "put them in the command",
        ),
    ] {
        let failure = error(yaml, &[]);
        assert_eq!((failure.reason.as_str(), failure.hint.as_deref()), (reason, Some(hint)));
    }
}

#[test]
fn a_mistake_is_found_in_the_last_suite_and_behind_a_flag_that_overrides_it() {
    let yaml = "suites: {a: {pytest: }, b: {pytest: , retries: many}}";
    assert!(error(yaml, &["--retries=1"]).reason.ends_with("invalid value `many`"));
    assert_eq!(titles(yaml, &["-x", "b"]), ["a"]);
}

#[test]
fn a_misspelled_suite_or_platform_gets_a_suggestion() {
    let yaml = "{platforms: {cuda: }, suites: {unit: {pytest: }}}";
    assert_eq!(error(yaml, &["-i", "unti"]).hint.unwrap(), "did you mean `unit`?");
    assert_eq!(error(yaml, &["--platform", "rocm"]).hint.unwrap(), "the platforms are cuda");
}
