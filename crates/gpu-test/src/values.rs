//! Reads the values that flags and `gpu-test.yml` share.

use std::num::NonZeroUsize;
use std::time::Duration;

use gpu_test_runner::{Isolation, Share};

const LONGEST_TIME: Duration = Duration::from_hours(24 * 365);
const MOST_WORKERS: usize = 1024;
const MOST_ON_A_CARD: u8 = 64;

/// Zero is no limit, as it is for pytest-timeout.
pub(crate) fn time(text: &str) -> Result<Duration, String> {
    let time = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    time.filter(|&time| time <= LONGEST_TIME).ok_or_else(|| {
        "expected seconds, or a time such as 90s, 20m or 1h30m, of at most a year".into()
    })
}

/// No limit, if it is zero.
pub(crate) fn limit(time: Option<Duration>) -> Option<Duration> {
    time.filter(|time| !time.is_zero())
}

pub(crate) fn count(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| "expected a whole number, 0 or more".into())
}

pub(crate) fn workers(text: &str) -> Result<NonZeroUsize, String> {
    if text.trim() == "auto" {
        return Ok(std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN));
    }
    let count = text.trim().parse().ok().filter(|count: &NonZeroUsize| count.get() <= MOST_WORKERS);
    count.ok_or_else(|| format!("expected auto, or a number from 1 to {MOST_WORKERS}"))
}

/// A fraction is rounded up to what divides a card evenly: 0.4 is a half, and 0.33 a third.
pub(crate) fn share(text: &str) -> Result<Share, String> {
    let whole = text.trim().parse().ok().filter(|cards: &NonZeroUsize| cards.get() <= MOST_WORKERS);
    let part = || {
        let fraction =
            text.trim().parse::<f64>().ok().filter(|it| it * f64::from(MOST_ON_A_CARD) >= 1.0)?;
        let workers =
            (1..=MOST_ON_A_CARD).rfind(|&workers| f64::from(workers) * fraction <= 1.0)?;
        NonZeroUsize::new(workers.into()).map(Share::OneAmong)
    };
    whole.map(Share::Whole).or_else(part).ok_or_else(|| {
        format!("expected a number of GPUs, or a fraction of one such as 0.5, down to 1/{MOST_ON_A_CARD}")
    })
}

/// Whether it says `fail`.
pub(crate) fn fail_or_skip(text: &str) -> Result<bool, String> {
    match text.trim() {
        "fail" => Ok(true),
        "skip" => Ok(false),
        _ => Err("expected fail or skip".into()),
    }
}

/// By the name that Rust has for it. Python's and GitHub's are understood too.
pub(crate) fn system(text: &str) -> Result<&'static str, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "linux" => Ok("linux"),
        "macos" | "darwin" => Ok("macos"),
        "windows" | "win32" => Ok("windows"),
        _ => Err("expected linux, macos or windows".into()),
    }
}

pub(crate) fn isolation(text: &str) -> Result<Isolation, String> {
    match text.trim() {
        "none" => Ok(Isolation::None),
        "file" => Ok(Isolation::File),
        "test" => Ok(Isolation::Test),
        _ => Err("expected none, file or test".into()),
    }
}

pub(crate) fn boolean(text: &str) -> Result<bool, String> {
    match text.trim() {
        "true" | "True" | "TRUE" => Ok(true),
        "false" | "False" | "FALSE" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fraction_of_a_gpu_never_gives_a_worker_less_than_it_asks_for() {
        let among = |workers| Ok(Share::OneAmong(NonZeroUsize::new(workers).unwrap()));
        assert_eq!(["0.5", "0.4", "0.33", "0.1", "0.7"].map(share), [2, 2, 3, 10, 1].map(among));
        for wrong in ["0", "0.001", "1.5", "-1", "nan", "inf", "all"] {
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
