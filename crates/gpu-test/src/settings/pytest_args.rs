//! Tells the pytest arguments that leave a suite whole from those that may select a part of it.

/// Options that only change what pytest prints, or that stop it after a failure.
const SWITCHES: [&str; 9] = [
    "--verbose",
    "--quiet",
    "--exitfirst",
    "--showlocals",
    "--full-trace",
    "--no-header",
    "--disable-warnings",
    "--strict-markers",
    "--strict-config",
];
/// The one-letter options of that kind, which can be joined as in `-xvv`.
const LETTERS: &str = "vqsxl";
/// The options of that kind which take a value.
const WITH_VALUE: [&str; 12] = [
    "-r",
    "-p",
    "-W",
    "--tb",
    "--color",
    "--capture",
    "--durations",
    "--maxfail",
    "--junitxml",
    "--junit-xml",
    "--log-level",
    "--log-cli-level",
];

/// Plugins add options of their own, so any argument that is not known here may select tests.
pub(super) fn may_select<'a>(args: impl IntoIterator<Item = &'a str>) -> bool {
    let mut args = args.into_iter();
    while let Some(arg) = args.next() {
        let are_letters = |letters: &str| letters.chars().all(|letter| LETTERS.contains(letter));
        let has_value = |option: &&str| {
            let rest = arg.strip_prefix(option);
            rest.is_some_and(|rest| rest.starts_with('=') || !option.starts_with("--"))
        };
        let is_switch = SWITCHES.contains(&arg) || arg.strip_prefix('-').is_some_and(are_letters);
        if WITH_VALUE.contains(&arg) {
            args.next();
        } else if !is_switch && !WITH_VALUE.iter().any(has_value) {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::may_select;

    #[test]
    fn only_what_is_known_to_select_nothing_leaves_a_suite_whole() {
        for args in ["", "-xvv -ra", "--tb short --durations=5", "-p no:cacheprovider --quiet"] {
            assert!(!may_select(args.split_whitespace()), "{args}");
        }
        for args in ["-k gemm", "-vk gemm", "-q tests/a.py", "--lf", "--tb=no -m gpu", "--tbx"] {
            assert!(may_select(args.split_whitespace()), "{args}");
        }
    }
}
