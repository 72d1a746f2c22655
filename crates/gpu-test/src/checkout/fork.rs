//! Keeps a fork's code away from a job that holds the base repository's secrets.

use gpu_test_checkout::{Options, Token};
use gpu_test_ci::Job;

use crate::failure::{Failure, Fault};

pub(super) fn refuse_its_code(job: &Job, options: &Options) -> Result<(), Failure> {
    let Some(pull) = job.pull_request().filter(|pull| pull.privileged && pull.from_fork) else {
        return Ok(());
    };
    let url = Token::split_from(&options.url).0.to_ascii_lowercase().replace(':', "/");
    let url = url.trim_end_matches('/').trim_end_matches(".git");
    let is_url_of = |name: &str| url.ends_with(&format!("/{}", name.to_ascii_lowercase()));

    let name = options.reference.as_deref().unwrap_or_default().to_ascii_lowercase();
    let is_id = name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let names =
        |ids: [&Option<String>; 2]| ids.into_iter().flatten().any(|id| id.starts_with(&name));
    // The base repository hands out every commit of the pull request, and not only its last.
    let may_be_theirs = if job.github().is_none_or(|own| is_url_of(&own.name)) {
        !names([&job.commit, &pull.base_sha])
    } else {
        names([&pull.head_sha, &pull.merge_sha])
    };

    let what = if let Some(fork) = pull.head_repository.as_deref().filter(|it| is_url_of(it)) {
        format!("{fork} is the fork that this pull request comes from")
    } else if name.trim_start_matches("refs/").starts_with("pull/") || (is_id && may_be_theirs) {
        format!("`{name}` may be code from a fork")
    } else {
        return Ok(());
    };
    let reason = format!(
        "refusing to check out: {what}, and under pull_request_target or workflow_run \
         that code would run with this repository's secrets"
    );
    Err(Failure::new(Fault::Usage, reason).hinting(
        "test it under `pull_request`; or, once someone has approved the code, pass --allow-fork-code",
    ))
}
