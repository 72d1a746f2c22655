//! The red test's suite, as it runs on this machine.

use gpu_test_runner::{Options, Work};

use super::trial::selectable;
use crate::base::error::Result;
use crate::environment::{EnvBuilder, put_python_on_path_of_tests};
use crate::settings::{ResolvedEnv, SuiteSpec};
use crate::stages::execute::RunGpus;
use crate::stages::select::SelectedSuite;
use crate::stages::setup::StepResources;

pub(super) struct PreparedSuite<'a> {
    pub(super) options: Options,
    pub(super) env: ResolvedEnv,
    spec: &'a SuiteSpec,
}

impl<'a> PreparedSuite<'a> {
    /// Call this once the suite's steps have run with `own`.
    pub(super) async fn new(
        suite: &SelectedSuite<'a>,
        builder: &EnvBuilder<'_>,
        own: &StepResources,
    ) -> Result<Self> {
        let spec = suite.spec;
        let mut env = builder.build(&spec.env, None, &own.temp).await?;
        put_python_on_path_of_tests(spec, &mut env, &own.temp)?;
        let settings = spec.resolve(&env)?;
        let mut options = settings.runner;
        suite.apply(&[], &mut options);
        let gpus = builder.gpus(&spec.env, &env).await?;
        RunGpus::default().give(&gpus, &settings.requirement.hardware, &mut options);
        Ok(Self { options, env, spec })
    }

    /// The command that runs `test` after the tests in `before`, and imports the files there.
    pub(super) fn command(&self, before: &[String], test: &str) -> String {
        let mut arguments = self.spec.portable_arguments(&self.options.work);
        let files =
            before.iter().filter(|id| !id.contains("::") && self.options.work == Work::Pytest);
        arguments.extend(files.map(|file| format!("--deselect={file}")));
        let line = self.spec.rerun_line(&self.options, &arguments, &self.env);
        let tests =
            shell_words::join(before.iter().map(String::as_str).chain([test]).map(selectable));
        format!("{} {tests}{}", line.before, line.after)
    }
}
