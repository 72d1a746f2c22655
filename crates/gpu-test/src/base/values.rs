//! Parses the values that flags and `gpu-test.yml` spell alike.
//!
//! The error of each parser says what was expected. clap prints it as the reason, and the
//! configuration's errors print it as the hint.

use std::fmt::Display;
use std::num::{IntErrorKind, NonZeroUsize};
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use gpu_test_coverage::Format;
use gpu_test_runner::Share;
use serde::{Deserialize, Serialize};

use super::os;

const MAX_TIME: Duration = Duration::from_hours(24 * 365);
const MAX_WORKERS: usize = 1024;
const MAX_WORKERS_PER_GPU: u8 = 64;
/// GitHub's limit on the jobs of one matrix.
pub(crate) const MAX_MATRIX_JOBS: u32 = 256;

/// The values of `isolate`.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Isolate {
    None,
    File,
    Test,
}

/// The values of `order`.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Order {
    Collected,
    LikelyFailures,
}

/// The values of `shard-by`.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum ShardBy {
    Suite,
    Test,
}

/// The values of `too-few-gpus` and of `require.unmet`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum FailOrSkip {
    Fail,
    Skip,
}

/// The values of an upload's `when`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum UploadWhen {
    Always,
    Success,
    Failure,
    /// Lets a platform turn off an upload that the top level asks for.
    Never,
}

/// The values of `coverage.reports`.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CoverageReport {
    Text,
    Json,
    Xml,
    Lcov,
    Html,
}

impl CoverageReport {
    pub(crate) const DEFAULT: [Self; 3] = [Self::Text, Self::Json, Self::Xml];

    /// The format of the report's file. The text report has none, since it is printed.
    pub(crate) fn format(self) -> Option<Format> {
        match self {
            Self::Text => None,
            Self::Json => Some(Format::Json),
            Self::Xml => Some(Format::Xml),
            Self::Lcov => Some(Format::Lcov),
            Self::Html => Some(Format::Html),
        }
    }
}

/// The words that stand for the variants of `T`. Parsers, help and the schema all use this list.
pub(crate) fn choices<T: ValueEnum>() -> Vec<String> {
    let values = T::value_variants().iter().filter_map(T::to_possible_value);
    values.map(|value| value.get_name().to_owned()).collect()
}

/// Parses one of [`choices`].
pub(crate) fn choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), false).map_err(|_| {
        let mut words = choices::<T>();
        let last = words.pop().unwrap_or_default();
        format!("expected {} or {last}", words.join(", "))
    })
}

/// Parses a type that has a parser of its own.
pub(crate) fn from_str<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

/// Parses seconds, or a time with units.
pub(crate) fn time(text: &str) -> Result<Duration, String> {
    let time = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    time.filter(|&time| time <= MAX_TIME).ok_or_else(|| {
        "expected seconds, or a time such as 90s, 20m or 1h30m, of at most a year".into()
    })
}

/// The value of `timeout`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Timeout {
    Fixed(Duration),
    /// Limits are learned from the history.
    Auto,
}

pub(crate) fn timeout(text: &str) -> Result<Timeout, String> {
    if text.trim() == "auto" {
        return Ok(Timeout::Auto);
    }
    time(text).map(Timeout::Fixed).map_err(|expected| expected + "; or auto")
}

/// Drops a time of zero, which means no limit, as it does for pytest-timeout.
pub(crate) fn limit(time: Option<Duration>) -> Option<Duration> {
    time.filter(|time| !time.is_zero())
}

/// Parses a time limit for a library that has no `None` to give: zero becomes [`Duration::MAX`].
pub(crate) fn time_limit(text: &str) -> Result<Duration, String> {
    Ok(limit(Some(time(text)?)).unwrap_or(Duration::MAX))
}

pub(crate) fn positive_time(text: &str) -> Result<Duration, String> {
    limit(Some(time(text)?)).ok_or_else(|| "expected a time above zero".into())
}

/// Parses whole days. A bare number is days here, since no artifact is kept for seconds.
pub(crate) fn days(text: &str) -> Result<u32, String> {
    const DAY: u64 = 24 * 60 * 60;
    let with_unit = || {
        let seconds = humantime::parse_duration(text.trim()).ok()?.as_secs();
        u32::try_from(seconds / DAY).ok().filter(|_| seconds % DAY == 0)
    };
    let days = text.trim().parse().ok().or_else(with_unit).filter(|&days| days > 0);
    days.ok_or_else(|| "expected a number of days, such as 7 or 7d".into())
}

pub(crate) fn percentage(text: &str) -> Result<f64, String> {
    match text.trim().trim_end_matches('%').parse() {
        Ok(number @ 0.0..=100.0) => Ok(number),
        _ => Err("expected a percentage from 0 to 100".into()),
    }
}

pub(crate) fn shard_count(text: &str) -> Result<u32, String> {
    match text.trim().parse() {
        Ok(count @ 1..=MAX_MATRIX_JOBS) => Ok(count),
        _ => Err(format!("expected a number of shards from 1 to {MAX_MATRIX_JOBS}")),
    }
}

/// Splits a shard's `K/N` into its numbers, with no check of their range.
pub(crate) fn k_of_n(text: &str) -> Option<(usize, usize)> {
    let number = |text: &str| match text.trim().parse::<usize>() {
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Some(usize::MAX),
        outcome => outcome.ok().filter(|_| !text.contains('+')),
    };
    let (k, n) = text.split_once('/')?;
    number(k).zip(number(n))
}

/// Parses a list that is split at commas, with empty items left out.
pub(crate) fn comma_list<T: FromStr<Err: Display>>(text: &str) -> Result<Vec<T>, String> {
    text.split(',').filter(|item| !item.trim().is_empty()).map(from_str).collect()
}

pub(crate) fn variable_name(name: &str) -> Result<String, String> {
    match gpu_test_env::check_variable(name, "") {
        Ok(()) => Ok(name.to_owned()),
        Err(_) => Err("expected a variable's name, such as HIP_VISIBLE_DEVICES".into()),
    }
}

pub(crate) fn count(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| "expected a whole number, 0 or more".into())
}

pub(crate) fn max_gpus(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| "expected a whole number of GPUs, 1 or more".into())
}

pub(crate) fn package(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return Err("expected the name by which a top-level package is imported".into());
    }
    Ok(name.into())
}

pub(crate) fn workers(text: &str) -> Result<NonZeroUsize, String> {
    if text.trim() == "auto" {
        return Ok(std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN));
    }
    let count = text.trim().parse().ok().filter(|count: &NonZeroUsize| count.get() <= MAX_WORKERS);
    count.ok_or_else(|| format!("expected auto, or a number from 1 to {MAX_WORKERS}"))
}

/// Parses `gpus-per-worker`. A fraction is rounded up to one that divides a GPU evenly: 0.4
/// becomes a half, and 0.33 a third. `1/3`, as rerun lines spell it, is a third too.
pub(crate) fn share(text: &str) -> Result<Share, String> {
    let whole = text.trim().parse().ok().filter(|gpus: &NonZeroUsize| gpus.get() <= MAX_WORKERS);
    let part = || {
        let smallest = 1.0 / f64::from(MAX_WORKERS_PER_GPU);
        let fraction = text.trim().parse::<f64>().ok().filter(|&fraction| fraction >= smallest)?;
        let workers =
            (1..=MAX_WORKERS_PER_GPU).rfind(|&workers| f64::from(workers) * fraction <= 1.0)?;
        NonZeroUsize::new(workers.into()).map(Share::OneAmong)
    };
    let one_over = || {
        let workers: u8 = text.trim().strip_prefix("1/")?.parse().ok()?;
        let allowed = NonZeroUsize::new(workers.into()).filter(|_| workers <= MAX_WORKERS_PER_GPU);
        allowed.map(Share::OneAmong)
    };
    whole.map(Share::Whole).or_else(part).or_else(one_over).ok_or_else(|| {
        format!("expected a number of GPUs, or a fraction of one such as 0.5, down to 1/{MAX_WORKERS_PER_GPU}")
    })
}

/// Parses the name of an operating system as Rust, Python or GitHub spells it, and returns Rust's.
pub(crate) fn operating_system(text: &str) -> Result<&'static str, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "linux" => Ok("linux"),
        "macos" | "darwin" => Ok("macos"),
        "windows" | "win32" => Ok("windows"),
        _ => Err("expected linux, macos or windows".into()),
    }
}

pub(crate) fn boolean(text: &str) -> Result<bool, String> {
    match text.trim() {
        "true" | "True" | "TRUE" => Ok(true),
        "false" | "False" | "FALSE" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

/// Splits into shell words. YAML's `>` joins lines, and a comment would then hide all later words.
pub(crate) fn words(text: &str) -> Result<Vec<String>, String> {
    if !text.trim_end().contains('\n') && has_comment(text.trim_end()) {
        return Err(
            "a `#` would hide all the words after it; remove the comment, or keep the lines \
                    apart with `|` in place of `>`"
                .into(),
        );
    }
    os::split_words(text).map_err(|error| error.to_string())
}

/// Whether a shell would ignore the end of `line`.
pub(crate) fn has_comment(line: &str) -> bool {
    let split = |text: &str| os::split_words(text).ok();
    split(line).is_some_and(|words| split(&format!("{line} more")) == Some(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fraction_of_a_gpu_never_gives_a_worker_less_than_it_asks_for() {
        let among = |workers| Ok(Share::OneAmong(NonZeroUsize::new(workers).unwrap()));
        assert_eq!(["0.5", "0.4", "0.33", "0.1", "0.7"].map(share), [2, 2, 3, 10, 1].map(among));
        assert_eq!(["1/2", "1/64"].map(share), [2, 64].map(among));
        for wrong in ["0", "0.001", "1.5", "-1", "nan", "inf", "all", "1/0", "1/65", "2/3"] {
            assert!(share(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_time_is_seconds_or_has_units() {
        let seconds =
            ["90", "1.5", "90s", " 20m ", "1h30m", "500ms"].map(|t| time(t).unwrap().as_millis());
        assert_eq!(seconds, [90_000, 1_500, 90_000, 1_200_000, 5_400_000, 500]);
        for wrong in ["", "-1", "soon", "nan", "inf", "1e30", "99999years"] {
            assert!(time(wrong).is_err(), "{wrong}");
        }
    }
}
