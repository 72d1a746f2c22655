//! How a job is known on its host, so that what it uploads can lead back to it.

use super::Variables;

/// The names and the address of a job's run. What the host does not say is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// The host's id of it. On GitHub and Azure, all jobs of a workflow share one.
    pub id: Option<String>,
    /// The page that shows it.
    pub url: Option<String>,
    /// The name of the workflow, or pipeline.
    pub workflow: Option<String>,
    /// The name of the job. On GitHub it is the job's key, without matrix values.
    pub job: Option<String>,
}

impl Run {
    pub(super) fn on_github(variables: &Variables, repository_url: Option<&str>) -> Self {
        let run = Self::named(variables, ["GITHUB_RUN_ID", "GITHUB_WORKFLOW", "GITHUB_JOB"]);
        let url = repository_url.zip(run.id.as_ref());
        Self { url: url.map(|(repository, id)| format!("{repository}/actions/runs/{id}")), ..run }
    }

    pub(super) fn on_gitlab(variables: &Variables) -> Self {
        let run = Self::named(variables, ["CI_JOB_ID", "CI_PIPELINE_NAME", "CI_JOB_NAME"]);
        Self { url: variables.text("CI_JOB_URL"), ..run }
    }

    pub(super) fn on_azure(variables: &Variables) -> Self {
        let names = ["BUILD_BUILDID", "BUILD_DEFINITIONNAME", "SYSTEM_JOBDISPLAYNAME"];
        let run = Self::named(variables, names);
        let url = || {
            let server = variables.text("SYSTEM_TEAMFOUNDATIONCOLLECTIONURI")?;
            let (project, id) = (variables.text("SYSTEM_TEAMPROJECT")?, run.id.as_ref()?);
            Some(format!("{server}{}/_build/results?buildId={id}", project.replace(' ', "%20")))
        };
        Self { url: url(), ..run }
    }

    pub(super) fn on_buildkite(variables: &Variables) -> Self {
        let names = ["BUILDKITE_JOB_ID", "BUILDKITE_PIPELINE_SLUG", "BUILDKITE_LABEL"];
        Self { url: variables.text("BUILDKITE_BUILD_URL"), ..Self::named(variables, names) }
    }

    pub(super) fn on_jenkins(variables: &Variables) -> Self {
        let run = Self::named(variables, ["BUILD_ID", "JOB_NAME", "STAGE_NAME"]);
        Self { url: variables.text("BUILD_URL"), ..run }
    }

    fn named(variables: &Variables, names: [&str; 3]) -> Self {
        let [id, workflow, job] = names.map(|name| variables.text(name));
        Self { id, url: None, workflow, job }
    }
}
