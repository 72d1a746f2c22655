//! Turns a suite's work into the commands to run.

use std::ffi::OsString;
use std::path::{Path, PathBuf, is_separator};

use gpu_test_report::one_line;

use super::rerun;
use crate::core::blame::SESSION;
use crate::core::order;
use crate::os::{files, processes};
use crate::protocol::Job;
use crate::{Options, Work};

const LONGEST_ID: usize = 200;

pub(super) fn list(options: &Options) -> Vec<Job> {
    let job = |id: String, program: Vec<OsString>| {
        let command_line = [launcher(&options.launcher), program].concat();
        let rerun = rerun::whole_command(options, &command_line);
        Job { id, rerun, command_line, has_test_cases: false }
    };
    match &options.work {
        Work::Pytest => vec![job(SESSION.into(), options.pytest_line(&options.pytest_args))],
        Work::Shell(text) => {
            let shell = [processes::shell(), vec![text.into()]].concat();
            vec![job(one_line(text.trim(), LONGEST_ID), shell)]
        }
        Work::Scripts(paths) => {
            let script = |file: PathBuf| {
                let id = file.to_string_lossy().into_owned();
                let file = if id.starts_with('-') { Path::new(".").join(file) } else { file };
                let line = options.python_line(&[file.as_os_str()], &options.script_args);
                Job {
                    has_test_cases: has_test_cases(&options.directory.join(file)),
                    ..job(id, line)
                }
            };
            let files = paths.iter().map(|path| files::with_slashes(path)).collect();
            let folder = &options.directory;
            let describe = |file: &PathBuf| (file.to_string_lossy().into(), folder.join(file));
            let files = order::of_files(options, options.is_parallel(), files, describe);
            files.into_iter().map(script).collect()
        }
    }
}

/// A file that cannot be read fails when it is run.
fn has_test_cases(file: &Path) -> bool {
    let source = std::fs::read(file).unwrap_or_default();
    let source = String::from_utf8_lossy(&source);
    let is_method = |line: &str| line.contains(" def test") && line.contains("(self)");
    ["TestCase", "unittest.main", "pytest.main", "run_tests()"].iter().any(|it| source.contains(it))
        || source.lines().any(is_method)
}

/// torch's launchers take the word after their options for a script, unless given `--no_python`. The
/// older one also passes it `--local-rank`, unless given `--use_env`.
fn launcher(given: &[String]) -> Vec<OsString> {
    let programs = given.iter().filter_map(|word| word.rsplit(is_separator).next());
    let names: Vec<_> = programs.map(|name| name.trim_end_matches(".exe")).collect();
    let has = |wanted: [&str; 2]| wanted.iter().any(|name| names.contains(name));
    let mut words: Vec<_> = given.iter().map(OsString::from).collect();
    let is_older = names.contains(&"torch.distributed.launch");
    if is_older && !has(["--use-env", "--use_env"]) {
        words.push("--use_env".into());
    }
    if (is_older || has(["torchrun", "torch.distributed.run"]))
        && !has(["--no-python", "--no_python"])
    {
        words.push("--no_python".into());
    }
    words
}
