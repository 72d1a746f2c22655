//! The `Git` handle: the environment that git runs in, and commands that do not use the network.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use gpu_test_process::Exit;

use crate::child::{self, Finished};
use crate::error::{self, Error, OLDEST_GIT};
use crate::parameters::{self, Parameters};
use crate::token::{self, Delivery, Token};
use crate::{Limits, ownership};

/// Variables that point git at another repository or change its view of one. They may be inherited,
/// as inside a git hook, and are removed.
const REPOSITORY_VARIABLES: &[&str] = &[
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GLOB_PATHSPECS",
    "GIT_GRAFT_FILE",
    "GIT_ICASE_PATHSPECS",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_NAMESPACE",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// Variables that stop git from prompting, and make its output predictable.
const UNATTENDED: &[(&str, &str)] = &[
    // Failures are classified by their English messages.
    ("LC_ALL", "C"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // An empty value also overrides `core.askPass` and `SSH_ASKPASS`.
    ("GIT_ASKPASS", ""),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("GCM_INTERACTIVE", "never"),
    ("GIT_OPTIONAL_LOCKS", "0"),
];

/// A way to call git in one directory. It is cheap to clone.
///
/// Arguments reach git as they are: put `--` before any that a user chose.
#[derive(Clone, Debug)]
#[must_use]
pub struct Git {
    directory: Arc<Path>,
    settings: Arc<Settings>,
    pub(crate) limits: Limits,
}

#[derive(Clone, Debug, Default)]
struct Settings {
    credentials: Credentials,
    trusted: Vec<PathBuf>,
    config: Vec<(String, OsString)>,
    variables: Vec<(OsString, OsString)>,
}

#[derive(Clone, Debug, Default)]
enum Credentials {
    #[default]
    Helpers,
    Anonymous,
    Token(Token),
}

impl Git {
    /// Calls git in `directory`, with the user's own credential helpers.
    pub fn new(directory: impl AsRef<Path>) -> Self {
        let directory = directory.as_ref().into();
        Self { directory, settings: Arc::default(), limits: Limits::default() }
    }

    /// Returns a handle with the same settings for another directory, which may be relative to this
    /// one.
    pub fn at(&self, directory: impl AsRef<Path>) -> Self {
        Self { directory: self.directory.join(directory).into(), ..self.clone() }
    }

    /// Where git runs.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Authenticates with `token`, or anonymously if it is `None`. Either way, the machine's
    /// credential helpers are not used.
    ///
    /// With a token, SSH URLs of the token's server are fetched over HTTP instead.
    pub fn token(mut self, token: impl Into<Option<Token>>) -> Self {
        let credentials = token.into().map_or(Credentials::Anonymous, Credentials::Token);
        Arc::make_mut(&mut self.settings).credentials = credentials;
        self
    }

    /// Works with the repositories in and below `directory` even if another user owns them.
    pub fn trust(mut self, directory: impl AsRef<Path>) -> Self {
        let directory = directory.as_ref();
        let real = dunce::canonicalize(directory).unwrap_or_else(|_| directory.into());
        Arc::make_mut(&mut self.settings).trusted.push(real);
        self
    }

    /// Sets a config key for these calls only, as `git -c` does.
    pub fn config(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        Arc::make_mut(&mut self.settings).config.push((key.into(), value.as_ref().into()));
        self
    }

    /// Sets an environment variable for these calls.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let variable = (name.as_ref().into(), value.as_ref().into());
        Arc::make_mut(&mut self.settings).variables.push(variable);
        self
    }

    /// Sets how long and how often transfers are tried.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Fetches `url` with the token, if it is an SSH URL of the token's server with the user `org-ID`.
    /// GitHub gives such URLs to an organization that has its own certificate authority.
    #[doc(hidden)]
    pub fn rewrite_organization_url(self, url: &str) -> Self {
        let Credentials::Token(token) = &self.settings.credentials else { return self };
        match token.rewrite_for_organization(url) {
            Some((key, prefix)) => self.config(&key, prefix),
            None => self,
        }
    }

    /// Fails if git is missing or too old.
    #[doc(hidden)]
    pub async fn check_version(&self) -> Result<(), Error> {
        let printed = self.text(["--version"]).await?;
        let version = printed.split(' ').nth(2).unwrap_or_default();
        let mut numbers = version.split('.').map_while(|number| number.parse().ok());
        match numbers.next().zip(numbers.next()) {
            Some(found) if found < OLDEST_GIT => Err(Error::TooOld { version: version.into() }),
            _ => Ok(()),
        }
    }

    /// Runs a local command and returns its stdout.
    pub async fn run<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
    ) -> Result<Vec<u8>, Error> {
        self.feed(args, &[]).await
    }

    /// Like [`Git::run`], for output that is text. The final newline is dropped.
    pub async fn text<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
    ) -> Result<String, Error> {
        let bytes = self.run(args).await?;
        Ok(String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(&bytes)).into())
    }

    /// Like [`Git::text`], but returns `None` for exit code 1. That is how `merge-base`, `config
    /// --get` and `rev-parse --verify --quiet` report that they found nothing.
    pub async fn lookup<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
    ) -> Result<Option<String>, Error> {
        match self.text(args).await {
            Err(Error::Failed { code: Some(1), .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Like [`Git::run`], with `input` on stdin.
    pub async fn feed<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
        input: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let args: Vec<OsString> = args.into_iter().map(|arg| arg.as_ref().into()).collect();
        match self.call(&args, input, Delivery::Header, Duration::MAX).await? {
            Finished { exit: Exit::Code(0), stdout, .. } => Ok(stdout),
            failed => Err(self.failure(&args, &failed)),
        }
    }

    pub(crate) async fn call(
        &self,
        args: &[OsString],
        input: &[u8],
        delivery: Delivery,
        stall_limit: Duration,
    ) -> Result<Finished, Error> {
        // An LFS server may supply its own `Authorization` header, and git-lfs would send ours too.
        let is_lfs = args.first().is_some_and(|command| command == "lfs");
        let mut command = self.command(if is_lfs { Delivery::OnDemand } else { delivery });
        command.args(args);
        child::run(command, input, stall_limit).await.map_err(|source| match source.kind() {
            io::ErrorKind::NotFound if self.directory.is_dir() => Error::NotInstalled,
            _ => Error::Io { directory: self.directory.to_path_buf(), source },
        })
    }

    pub(crate) fn failure(&self, args: &[OsString], finished: &Finished) -> Error {
        let command =
            args.iter().map(|arg| arg.to_string_lossy()).find(|arg| !arg.starts_with('-'));
        let code = if let Exit::Code(code) = finished.exit { Some(code) } else { None };
        let message = self.message(finished);
        Error::Failed { command: command.unwrap_or_default().into(), code, message }
    }

    pub(crate) fn message(&self, finished: &Finished) -> String {
        let message = token::scrub_urls(&error::error_lines(&finished.stderr));
        match &self.settings.credentials {
            _ if message.is_empty() => format!("git ended with {}", finished.exit),
            Credentials::Token(token) => token.scrub(&message),
            Credentials::Helpers | Credentials::Anonymous => message,
        }
    }

    fn command(&self, delivery: Delivery) -> Command {
        let Settings { credentials, trusted, config, variables } = &*self.settings;
        let mut command = Command::new("git");
        command.current_dir(&self.directory).envs(UNATTENDED.iter().copied());
        for name in REPOSITORY_VARIABLES.iter().chain(&["SSH_ASKPASS", "GIT_CURL_VERBOSE"]) {
            command.env_remove(name);
        }
        // Traces can write the token to a file, and would bury git's error message.
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"GIT_TRACE") {
                command.env_remove(name);
            }
        }

        let mut parameters = Parameters::after(env::var_os(parameters::VARIABLE));
        if !matches!(credentials, Credentials::Helpers) {
            parameters.set("credential.helper", "");
        }
        if let Credentials::Token(token) = credentials {
            token.configure(delivery, &mut parameters, &mut command);
            for name in ["GIT_TRACE2", "GIT_TRACE2_EVENT", "GIT_TRACE2_PERF"] {
                command.env(name, "0");
            }
        }
        for directory in trusted {
            parameters.set("safe.directory", ownership::safe_directory(directory));
        }
        // Git before 2.38 ignores `safe.directory` outside config files. But no version checks the
        // owner of a repository that is named by `GIT_DIR`.
        if let Some(root) = foreign_root(&self.directory, trusted) {
            command.env("GIT_DIR", root.join(".git")).env("GIT_WORK_TREE", root);
        }
        for (key, value) in config {
            parameters.set(key, value);
        }
        command.env(parameters::VARIABLE, parameters.into_value());
        command.envs(variables.iter().map(|(name, value)| (name, value)));
        command
    }
}

/// The root of the work tree that contains `directory`, if it is trusted and another user owns it.
fn foreign_root(directory: &Path, trusted: &[PathBuf]) -> Option<PathBuf> {
    if trusted.is_empty() {
        return None;
    }
    let directory = dunce::canonicalize(directory).ok()?;
    let root = directory.ancestors().find(|folder| folder.join(".git").exists())?;
    let is_trusted = trusted.iter().any(|folder| root.starts_with(folder));
    if is_trusted && ownership::is_foreign(root) { Some(root.into()) } else { None }
}
