//! Credentials for one HTTP server.

use std::fmt;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

use crate::parameters::Parameters;

const MASK: &str = "***";

/// A credential helper that prints the login from the environment. `printf` is a shell builtin, so
/// the secret appears in no process's arguments.
const HELPER: &str =
    r#"!answer() { test "$1" != get || printf '%s\n' "$GPU_TEST_GIT_LOGIN"; }; answer"#;

/// How a token reaches its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// In a header on every request, which saves a round trip and avoids the rate limits for
    /// anonymous users. Redirects are refused, since git would send the header to the new host too.
    Header,
    /// From a credential helper, only when the token's own origin asks for it.
    OnDemand,
}

/// A secret that git sends to one origin (scheme, host and port) and to no other.
#[derive(Clone)]
pub struct Token {
    scheme: String,
    host: String,
    secret: String,
    /// The user and the secret in the format of a credential helper's output.
    login: String,
    /// `user:secret` in base64, for basic authentication.
    encoded: String,
}

impl Token {
    /// Creates an access token for the server of `url`. Returns `None` unless that is an HTTP or
    /// HTTPS URL.
    pub fn new(url: &str, secret: &str) -> Option<Self> {
        Self::for_user(url, "x-access-token", secret)
    }

    /// Like [`Token::new`], for servers that check the user's name too.
    fn for_user(url: &str, user: &str, secret: &str) -> Option<Self> {
        let HttpUrl { scheme, host, .. } = HttpUrl::parse(url)?;
        // The origin becomes part of a config key, where `*` is a wildcard and `=` ends the key.
        if host.is_empty() || host.contains(['*', '=', '\n']) {
            return None;
        }
        Some(Self {
            scheme: scheme.to_ascii_lowercase(),
            host: host.into(),
            secret: if secret.is_empty() { user } else { secret }.into(),
            login: format!("username={user}\npassword={secret}"),
            encoded: BASE64_STANDARD.encode(format!("{user}:{secret}")),
        })
    }

    /// Splits a URL such as `https://user:secret@host/repo` into the URL without its credentials,
    /// and those credentials as a token. Any other URL is returned unchanged.
    ///
    /// A user name with no password is removed too, since that is a common way to write a token.
    pub fn split_from(url: &str) -> (String, Option<Self>) {
        let Some(HttpUrl { scheme, login: Some(login), host, path }) = HttpUrl::parse(url) else {
            return (url.into(), None);
        };
        let (user, secret) = login.split_once(':').unwrap_or((login, ""));
        let [user, secret] =
            [user, secret].map(|text| percent_decode_str(text).decode_utf8_lossy());
        let token = Self::for_user(url, &user, &secret).filter(|token| !token.secret.is_empty());
        (format!("{scheme}://{host}{path}"), token)
    }

    pub(crate) fn configure(
        &self,
        delivery: Delivery,
        parameters: &mut Parameters,
        command: &mut Command,
    ) {
        let origin = self.origin();
        // `extraheader` values accumulate, and GitHub rejects a request with two `Authorization`
        // headers. An empty value clears the inherited ones.
        let header = format!("http.{origin}.extraheader");
        parameters.set(&header, "");
        match delivery {
            Delivery::Header => {
                parameters.set(&header, format!("Authorization: Basic {}", self.encoded));
                parameters.set(&format!("http.{origin}.followRedirects"), "false");
            }
            Delivery::OnDemand => {
                let server = origin.trim_end_matches('/');
                parameters.set(&format!("credential.{server}.helper"), HELPER);
                command.env("GPU_TEST_GIT_LOGIN", &self.login);
            }
        }

        // Submodules often name the same server by SSH, for which a CI job has no key.
        for ssh in self.ssh_prefixes("git") {
            parameters.set(&format!("url.{origin}.insteadOf"), ssh);
        }
    }

    /// The config key and value that rewrite `url`, if it is like `org-123@HOST:path`.
    pub(crate) fn rewrite_for_organization(&self, url: &str) -> Option<(String, String)> {
        let (user, _) = url.trim_start_matches("ssh://").split_once('@')?;
        user.strip_prefix("org-")?.parse::<u64>().ok()?;
        let prefix = self.ssh_prefixes(user).into_iter().find(|prefix| url.starts_with(prefix))?;
        Some((format!("url.{}.insteadOf", self.origin()), prefix))
    }

    fn origin(&self) -> String {
        format!("{}://{}/", self.scheme, self.host)
    }

    fn ssh_prefixes(&self, user: &str) -> [String; 2] {
        let port = self.host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let name = port.map_or(self.host.as_str(), |(name, _)| name);
        [format!("{user}@{name}:"), format!("ssh://{user}@{name}/")]
    }

    pub(crate) fn scrub(&self, text: &str) -> String {
        let forms = [self.encoded.trim_end_matches('='), &self.secret];
        let forms = forms.into_iter().filter(|form| !form.is_empty());
        forms.fold(text.into(), |text: String, form| text.replace(form, MASK))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({}://{})", self.scheme, self.host)
    }
}

/// Masks the credentials of every URL in `text`.
pub(crate) fn scrub_urls(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut scrubbed = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let authority = piece.split(['/', ' ', '\n']).next().unwrap_or_default();
        scrubbed.push_str("://");
        match authority.rfind('@') {
            Some(at) => scrubbed.extend([MASK, &piece[at..]]),
            None => scrubbed.push_str(piece),
        }
    }
    scrubbed
}

/// The parts of an HTTP or HTTPS URL, exactly as they were written.
///
/// The `url` crate does not fit, because it parses as browsers do and git does not. It reads
/// `https://a\@b/` as host `a`, where git connects to `b`. It also rewrites hosts and paths, and
/// rejects a password with `#` or `?` in it, which would then stay in the URL.
struct HttpUrl<'a> {
    scheme: &'a str,
    login: Option<&'a str>,
    host: &'a str,
    path: &'a str,
}

impl<'a> HttpUrl<'a> {
    fn parse(url: &'a str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, host) = match authority.rsplit_once('@') {
            Some((login, host)) => (Some(login), host),
            None => (None, authority),
        };
        let is_http = ["http", "https"].iter().any(|http| scheme.eq_ignore_ascii_case(http));
        if is_http { Some(Self { scheme, login, host, path }) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_taken_out_of_a_url() {
        let (url, token) = Token::split_from("https://me:p%40ss@word@host.test:8443/a@b.git");
        assert_eq!(url, "https://host.test:8443/a@b.git");
        assert_eq!(token.unwrap().encoded, BASE64_STANDARD.encode("me:p@ss@word"));
    }

    #[test]
    fn an_odd_url_loses_its_credentials_and_is_otherwise_left_as_written() {
        for (url, bare, login) in [
            ("https://me:p#s?s@host.test/a", "https://host.test/a", "me:p#s?s"),
            (r"https://one.test\@two.test/a", "https://two.test/a", r"one.test\:"),
            ("HTTPS://me:pw@Host.test:443/a/../b c", "HTTPS://Host.test:443/a/../b c", "me:pw"),
            ("http://secret@[::1]:8080", "http://[::1]:8080", "secret:"),
        ] {
            let (split, token) = Token::split_from(url);
            assert_eq!(split, bare);
            assert_eq!(token.unwrap().encoded, BASE64_STANDARD.encode(login), "{url}");
        }
    }

    #[test]
    fn an_ssh_user_is_not_a_credential() {
        for url in ["git@host.test:a.git", "ssh://git@host.test/a.git", "../a@b"] {
            assert!(matches!(Token::split_from(url), (same, None) if same == url));
        }
    }

    #[test]
    fn no_form_of_a_secret_survives_scrubbing() {
        let token = Token::new("https://host.test/a", "hunter2").unwrap();
        let text = format!("hunter2 {} 'https://me:other@host.test/a@b'", token.encoded);
        assert_eq!(scrub_urls(&token.scrub(&text)), "*** ***== 'https://***@host.test/a@b'");
        assert_eq!(format!("{token:?}"), "Token(https://host.test)");
    }
}
