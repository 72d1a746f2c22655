//! What can be told of pytest's arguments before any pytest has run, and so before set-up.

/// With these options pytest runs no test.
const INFORMING: [&str; 14] = [
    "--cache-show",
    "--co",
    "--collect-only",
    "--collectonly",
    "--fixtures",
    "--fixtures-per-test",
    "--funcargs",
    "--help",
    "--markers",
    "--setup-only",
    "--setup-plan",
    "--version",
    "-V",
    "-h",
];
const DEBUGGING: [&str; 2] = ["--pdb", "--trace"];
const DEBUGGER_CLASS: &str = "--pdbcls";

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
    !without(&WITH_VALUE, args).into_iter().all(is_switch)
}

/// The arguments that may bear on which tests run, or on their outcomes.
pub(super) fn significant<'a>(args: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    const FOR_OUTPUT: [&str; 9] = [
        "-r",
        "--basetemp",
        "--color",
        "--durations",
        "--html",
        "--junitxml",
        "--junit-xml",
        "--log-file",
        "--tb",
    ];
    let is_harmless = |arg: &&str| {
        let letters = arg.strip_prefix('-').unwrap_or("other");
        ["-verbose", "-quiet"].contains(&letters) || letters.chars().all(|it| "vqx".contains(it))
    };
    without(&FOR_OUTPUT, args).into_iter().filter(|arg| !is_harmless(arg)).collect()
}

/// Leaves out these `options` with their values.
fn without<'a>(options: &[&str], args: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut args = args.into_iter();
    let mut kept = Vec::new();
    while let Some(arg) = args.next() {
        let has_value = |option: &&str| {
            let rest = arg.strip_prefix(option);
            rest.is_some_and(|rest| rest.starts_with('=') || !option.starts_with("--"))
        };
        if options.contains(&arg) {
            args.next();
        } else if !options.iter().any(has_value) {
            kept.push(arg);
        }
    }
    kept
}

/// A selection turns a coverage threshold off, so here whatever is in doubt is none: a folder may hold
/// all tests, and a file or an id after an option may be its value.
pub(super) fn surely_select(args: &[String]) -> bool {
    const SELECTING: [&str; 5] =
        ["--deselect", "--ignore", "--ignore-glob", "--lf", "--last-failed"];
    let mut may_be_value = false;
    for (index, word) in args.iter().enumerate() {
        let option = option_of(word);
        let names_tests = word.contains("::") || word.strip_suffix(".py").is_some();
        let expression = match word.strip_prefix("-k").or(word.strip_prefix("-m")) {
            Some("") => args.get(index + 1).map(String::as_str),
            attached => attached,
        };
        let is_option = word.starts_with('-');
        if SELECTING.contains(&option)
            || expression.is_some_and(|text| !text.trim().is_empty())
            || (names_tests && !is_option && !may_be_value)
        {
            return true;
        }
        may_be_value = is_option && !is_switch(word) && !word.contains('=');
    }
    false
}

/// The first option with which pytest runs no test.
pub(super) fn informing(args: &[String]) -> Option<&str> {
    args.iter().map(|word| option_of(word)).find(|option| INFORMING.contains(option))
}

pub(super) fn starts_debugger(args: &[String]) -> bool {
    args.iter().any(|word| DEBUGGING.contains(&word.as_str()))
}

/// Removes the debugger's options from `args`, and returns them.
pub(super) fn take_debugger(args: &mut Vec<String>) -> Vec<String> {
    let mut is_value = false;
    let is_debuggers = |word: &mut String| {
        let follows_class = std::mem::replace(&mut is_value, word == DEBUGGER_CLASS);
        follows_class || option_of(word) == DEBUGGER_CLASS || DEBUGGING.contains(&word.as_str())
    };
    args.extract_if(.., is_debuggers).collect()
}

/// Why no supervised pytest can have these arguments. `_plugin/options.py` also sees those in files.
pub(super) fn refusal(args: &[String]) -> Option<String> {
    if let Some(option) = informing(args) {
        return Some(format!("{option} runs no tests"));
    }
    let mut words = args.iter().flat_map(|word| word.splitn(2, '=')).peekable();
    while let Some(word) = words.next() {
        match word {
            "--looponfail" | "-f" => return Some("--looponfail never ends".into()),
            "--tx" => return Some("--tx needs xdist's own scheduler".into()),
            "--dist" if words.peek() == Some(&"each") => {
                return Some("--dist each is not supported".into());
            }
            _ => {}
        }
    }
    None
}

/// The files and folders that the arguments may name, each with whether it cannot be an option's value.
pub(crate) fn paths(args: &[String]) -> Vec<(&str, bool)> {
    let may_take_value =
        |word: &String| word.starts_with('-') && !is_switch(word) && !word.contains('=');
    let operands = args.iter().enumerate().filter(|(_, word)| !word.starts_with(['-', '@']));
    let describe = |(index, word): (usize, &String)| {
        let is_sure = index == 0 || !may_take_value(&args[index - 1]);
        (args[index][..word.find("::").unwrap_or(word.len())].as_ref(), is_sure)
    };
    operands.map(describe).collect()
}

fn option_of(word: &str) -> &str {
    word.split('=').next().unwrap_or_default()
}

fn is_switch(arg: &str) -> bool {
    let are_letters = |letters: &str| letters.chars().all(|letter| LETTERS.contains(letter));
    SWITCHES.contains(&arg) || arg.strip_prefix('-').is_some_and(are_letters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_arguments_that_surely_pick_tests_are_a_selection() {
        let selects =
            |line: &str| surely_select(&line.split(' ').map(String::from).collect::<Vec<_>>());
        for line in ["-k gemm", "-mslow", "-q a.py", "a.py::test", "--ignore=slow", "--lf"] {
            assert!(selects(line), "{line}");
        }
        for line in ["-x -q", "-m ", "tests", "--cov lib.py", "--cov=lib.py", "-W ignore::Warning"]
        {
            assert!(!selects(line), "{line}");
        }
    }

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
