//! The names and the URL of a job's run, with which uploads link back to it.

use super::variables::Variables;

/// The names and the URL of a job's run. A field is `None` if the host does not provide it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// The host's id of the run. On GitHub and Azure, all jobs of a workflow share one.
    pub id: Option<String>,
    /// The run's web page.
    pub url: Option<String>,
    /// The name of the workflow, or pipeline.
    pub workflow: Option<String>,
    /// The name of the job. On GitHub it is the job's key, without matrix values.
    pub job: Option<String>,
}

impl Run {
    pub(super) fn on_github(variables: &Variables, repository_url: Option<&str>) -> Self {
        let run = Self::read(variables, ["GITHUB_RUN_ID", "GITHUB_WORKFLOW", "GITHUB_JOB"], None);
        let url = repository_url.zip(run.id.as_ref());
        Self { url: url.map(|(repository, id)| format!("{repository}/actions/runs/{id}")), ..run }
    }

    pub(super) fn on_azure(variables: &Variables) -> Self {
        let names = ["BUILD_BUILDID", "BUILD_DEFINITIONNAME", "SYSTEM_JOBDISPLAYNAME"];
        let run = Self::read(variables, names, None);
        let url = || {
            let server = variables.text("SYSTEM_TEAMFOUNDATIONCOLLECTIONURI")?;
            let project = variables.text("SYSTEM_TEAMPROJECT")?;
            let id = run.id.as_ref()?;
            Some(format!("{server}{}/_build/results?buildId={id}", project.replace(' ', "%20")))
        };
        Self { url: url(), ..run }
    }

    /// Reads the id, the workflow and the job from the variables `names`, and the URL from `url`.
    pub(super) fn read(variables: &Variables, names: [&str; 3], url: Option<&str>) -> Self {
        let [id, workflow, job] = names.map(|name| variables.text(name));
        Self { id, url: url.and_then(|name| variables.text(name)), workflow, job }
    }
}
