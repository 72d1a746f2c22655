//! Decides which token goes to which server. Tokens come from variables alone, never from a flag
//! or from `gpu-test.yml`, where others could read them.

use gpu_test_upload::{Address, Secret};

use super::non_blank_variable as variable;

/// The variable with a token for whichever server holds the repository.
const OWN: &str = "GPU_TEST_TOKEN";

/// The token for the job's own GitHub server and its API.
pub(crate) fn github() -> Option<String> {
    [OWN, "INPUT_TOKEN", "GITHUB_TOKEN"].into_iter().find_map(variable)
}

/// The token for a repository. GitHub's is not sent to any other server.
pub(crate) fn for_url(url: &str) -> Option<String> {
    let server = variable("GITHUB_SERVER_URL").unwrap_or_else(|| "https://github.com".into());
    if is_on(&server, url) { github() } else { variable(OWN) }
}

fn secret(name: &str) -> Option<Secret> {
    variable(name).as_deref().map(Secret::new)
}

/// Codecov's upload token. A fork's job has none, since GitHub gives it no secrets.
pub(crate) fn codecov() -> Option<Secret> {
    secret("INPUT_CODECOV-TOKEN").or_else(|| secret("CODECOV_TOKEN"))
}

/// Where a job with `id-token: write` asks for an OIDC token, and with what.
pub(crate) fn oidc() -> Option<(Address, Secret)> {
    let url = variable("ACTIONS_ID_TOKEN_REQUEST_URL")?.parse().ok()?;
    Some((url, secret("ACTIONS_ID_TOKEN_REQUEST_TOKEN")?))
}

/// The user id, and the token if there is one.
pub(crate) fn flagcicd() -> Option<(Secret, Option<Secret>)> {
    Some((secret("FLAGCICD_USER_ID")?, secret("FLAGCICD_TOKEN")))
}

fn is_on(server: &str, url: &str) -> bool {
    let prefix = format!("{}/", server.trim_end_matches('/'));
    url.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(&prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_not_one_whose_name_only_starts_the_same() {
        assert!(is_on("https://git.example/", "https://Git.Example/acme/demo"));
        for other in
            ["https://git.example.test/a", "https://git.example@b/a", "http://git.example/a"]
        {
            assert!(!is_on("https://git.example", other), "{other}");
        }
    }
}
