//! Keeps a fork's code away from a job that holds the base repository's secrets.

use gpu_test_checkout::{Options, Token};
use gpu_test_ci::Job;

use crate::base::error::{Failure, Result};

/// Fails if `job` has the base repository's secrets, and `options` may check out a fork's code.
pub(super) fn refuse_its_code(job: &Job, options: &Options) -> Result<()> {
    let Some(pull) = job.pull_request().filter(|pull| pull.privileged && pull.from_fork) else {
        return Ok(());
    };
    let url = Token::split_from(&options.url).0.to_ascii_lowercase().replace(':', "/");
    let url = url.trim_end_matches('/').trim_end_matches(".git");
    let is_url_of = |name: &str| url.ends_with(&format!("/{}", name.to_ascii_lowercase()));

    let name = options.reference.as_deref().unwrap_or_default().to_ascii_lowercase();
    let is_id = name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_one_of = |commits: [&Option<String>; 2]| {
        commits.into_iter().flatten().any(|id| id.starts_with(&name))
    };
    // The base repository serves every commit of the pull request, and not only its last. So there,
    // any commit that is not known to be the base's may be the fork's.
    let may_be_from_fork = if job.github().is_none_or(|own| is_url_of(&own.name)) {
        !is_one_of([&job.commit, &pull.base_sha])
    } else {
        is_one_of([&pull.head_sha, &pull.merge_sha])
    };

    let what = if let Some(fork) = pull.head_repository.as_deref().filter(|fork| is_url_of(fork)) {
        format!("{fork} is the fork that this pull request comes from")
    } else if name.trim_start_matches("refs/").starts_with("pull/") || (is_id && may_be_from_fork) {
        format!("`{name}` may be code from a fork")
    } else {
        return Ok(());
    };
    let reason = format!(
        "refusing to check out: {what}, and under pull_request_target or workflow_run \
         that code would run with this repository's secrets"
    );
    Err(Failure::usage(reason).with_hint(
        "test it under `pull_request`; or, once someone has approved the code, pass --allow-fork-code",
    ))
}
