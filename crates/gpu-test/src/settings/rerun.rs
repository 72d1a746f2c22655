//! The `gpu-test run` line that runs a suite's test again, from the root of any clone.

use std::path::Path;

use gpu_test_report::RerunLine;
use gpu_test_runner::{Options, Share, Work};
use humantime::format_duration;

use super::env::ResolvedEnv;
use super::narrowing::{MASKED, WORKSPACE};
use super::suite::SuiteSpec;
use super::work::SuiteKind;
use crate::base::paths::with_slashes;
use crate::base::values::Timeout;
use crate::repository;

const HASH_SEED: &str = "PYTHONHASHSEED";

impl SuiteSpec {
    /// The seed that the suite's tests get, if they share one.
    pub(crate) fn hash_seed(options: &Options, env: &ResolvedEnv) -> Option<u32> {
        env.variables.get(HASH_SEED).map_or(options.hash_seed, |seed| seed.parse().ok())
    }

    /// pytest's arguments from the command line, without this machine's path to the project.
    pub(crate) fn portable_arguments(&self, work: &Work) -> Vec<String> {
        let workspace = self.env.workspace().to_string_lossy();
        let is_below = |word: &str| format!("{word}/").contains(&format!("{workspace}/"));
        let portable = |word: &String| {
            if is_below(word) { word.replace(&*workspace, WORKSPACE) } else { word.clone() }
        };
        self.args.pytest_args.iter().filter(|_| *work == Work::Pytest).map(portable).collect()
    }

    /// `arguments` are [`Self::portable_arguments`], with their secrets masked.
    pub(crate) fn rerun_line(
        &self,
        options: &Options,
        arguments: &[String],
        env: &ResolvedEnv,
    ) -> RerunLine {
        // The shell names such a variable if the user has not set it.
        let outside = self.env.json_overrides().iter().map(|(name, _)| name);
        let is_word =
            |name: &&String| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let (overriding, inherited): (Vec<_>, Vec<_>) =
            outside.filter(is_word).partition(|name| self.env.is_in_file(name));
        let mut before: Vec<_> =
            inherited.iter().map(|name| format!("{name}=\"${{{name}?}}\"")).collect();
        let seed = Self::hash_seed(options, env).filter(|_| !env.declared.contains(HASH_SEED));
        before.extend(seed.map(|seed| format!("{HASH_SEED}={seed}")));
        before.push("gpu-test run".into());

        let mut after = self.rerun_flags();
        // The file would outrank an inherited variable.
        let flag = |name| format!(r#"--env-json "{{\"{name}\": \"${{{name}?}}\"}}""#);
        after.extend(overriding.into_iter().map(flag));
        if !arguments.is_empty() {
            after.push("--".into());
            after.extend(arguments.iter().map(|word| quote_argument(word)));
        }
        let mut before = before.join(" ");
        let mut after: String = after.iter().flat_map(|word| [" ", word]).collect();
        let workspace = self.env.workspace();
        let folder = repository::relative(workspace, repository::root(workspace));
        if !folder.is_empty() {
            before = format!("(cd {} && {before}", quote(&format!("./{}", with_slashes(&folder))));
            after.push(')');
        }
        RerunLine { before, after, is_shell: matches!(options.work, Work::Shell(_)) }
    }

    /// The flags that bear on one test's outcome, and that mean the same on another machine.
    fn rerun_flags(&self) -> Vec<String> {
        let args = &self.args;
        let flags = &args.setup.environment;
        let portable = |path: &Path| {
            let path = path.strip_prefix(self.env.workspace()).unwrap_or(path);
            Some(with_slashes(path)).filter(|_| !path.has_root())
        };
        let of_text = |text: &Option<String>| portable(Path::new(text.as_ref()?));
        let is_only_choice = self.kind == SuiteKind::Pytest && self.is_only_suite();
        let lease = args.gpus_per_worker.map(|share| match share {
            Share::OneAmong(workers) => format!("1/{workers}"),
            whole => whole.gpus().to_string(),
        });
        let timeout = args.timeout.map(|timeout| match timeout {
            Timeout::Fixed(time) => format_duration(time).to_string().replace(' ', ""),
            Timeout::Auto => "auto".into(),
        });
        let values = [
            ("-i", Some(self.title.clone()).filter(|_| !is_only_choice)),
            ("--config", flags.config.as_deref().and_then(portable)),
            ("--platform", flags.platform.clone()),
            ("--conda", of_text(&flags.conda)),
            ("--venv", of_text(&flags.venv)),
            ("--python", flags.python.clone().filter(|python| !python.contains(['/', '\\']))),
            ("--gpus-per-worker", lease),
            ("--timeout", timeout),
        ];
        let given = values.into_iter().filter_map(|(flag, value)| Some((flag, value?)));
        given.map(|(flag, value)| format!("{flag} {}", quote(&value))).collect()
    }

    /// Whether the file has no other suite or variant.
    pub(crate) fn is_only_suite(&self) -> bool {
        self.variant.is_none() && self.env.scope.suite_names().len() == 1
    }
}

fn quote_argument(word: &str) -> String {
    let plain = |text: &str| if text.is_empty() { String::new() } else { quote(text) };
    let with_secrets =
        |text: &str| text.split(MASKED).map(plain).collect::<Vec<_>>().join("\"${SECRET?}\"");
    let pieces: Vec<_> = word.split(WORKSPACE).map(with_secrets).collect();
    if word.is_empty() { quote(word) } else { pieces.join("\"$PWD\"") }
}

/// Unlike shell-words, leaves an option with its `=` as it is.
fn quote(word: &str) -> String {
    let is_plain = |text: &str| shell_words::quote(text) == text;
    if word.starts_with('-') && is_plain(&word.replace('=', "")) {
        return word.into();
    }
    shell_words::quote(word).into()
}
