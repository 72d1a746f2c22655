//! Real git, against servers on loopback.

use std::net::TcpListener;
use std::time::Duration;

use gpu_test_git::{Error, Git, Limits, Token, trust_variables};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

async fn repository() -> (TempDir, Git) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let git = Git::new(folder.path()).env("no_proxy", "*");
    git.run(["init"]).await.expect("git is installed");
    (folder, git)
}

#[tokio::test]
async fn input_and_output_larger_than_a_pipe_pass_whole() {
    let (_folder, git) = repository().await;
    let text = "a line\n".repeat(200_000);
    assert_eq!(git.feed(["stripspace"], text.as_bytes()).await.unwrap(), text.as_bytes());
}

#[tokio::test]
async fn input_that_git_never_reads_does_not_block_the_call() {
    let (_folder, git) = repository().await;
    let printed = git.feed(["--version"], &vec![b'x'; 4 << 20]).await.unwrap();
    assert!(printed.starts_with(b"git version"));
}

#[tokio::test]
async fn config_arrives_byte_for_byte_and_a_missing_key_is_none() {
    let (_folder, git) = repository().await;
    let value = "it's \"a=b\" \\ !\n$(x)";
    let git = git.config("some.key", value);
    assert_eq!(git.lookup(["config", "some.key"]).await.unwrap().unwrap(), value);
    assert_eq!(git.lookup(["config", "some.other"]).await.unwrap(), None);
}

#[tokio::test]
async fn a_token_is_for_its_own_origin_only() {
    let (_folder, git) = repository().await;
    let git = git.token(Token::new("https://one.test/a/b.git", "hunter2"));
    let header =
        async |url| git.lookup(["config", "--get-urlmatch", "http.extraheader", url]).await;
    assert!(header("https://one.test/c.git").await.unwrap().is_some());
    for other in ["http://one.test/a", "https://one.test:8443/a", "https://one.test.two.test/a"] {
        assert_eq!(header(other).await.unwrap(), None, "{other}");
    }
    assert!(!format!("{git:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_token_from_an_odd_url_is_for_the_origin_that_git_reads_in_it() {
    let (_folder, git) = repository().await;
    for (url, own, other) in [
        (r"https://one.test\@two.test/a", "https://two.test/b", "https://one.test/b"),
        ("https://one.test:x@two.test/a", "https://two.test/b", "https://one.test/b"),
        ("https://two.test/a@one.test/", "https://two.test/b", "https://one.test/b"),
        ("HTTPS://Two.test:443/a", "https://two.test/b", "http://two.test:443/b"),
        ("http://[::1]:8080/a", "http://[::1]:8080/b", "http://[::1]/b"),
    ] {
        let git = git.clone().token(Token::new(url, "hunter2"));
        let header =
            async |url| git.lookup(["config", "--get-urlmatch", "http.extraheader", url]).await;
        assert!(header(own).await.unwrap().is_some(), "{url}");
        assert_eq!(header(other).await.unwrap(), None, "{url}");
    }
    assert!(Token::new("https://*.test/a", "hunter2").is_none());
}

#[tokio::test]
async fn a_server_that_never_answers_is_tried_again_and_then_given_up() {
    let (_folder, git) = repository().await;
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/a.git", server.local_addr().unwrap());
    let mut limits = Limits::default();
    limits.attempts = 2;
    limits.stall = Duration::from_millis(200);
    limits.backoff = Duration::ZERO;

    let mut reasons = Vec::new();
    let fetched = git.limits(limits).fetch([url], |retry| reasons.push(retry.reason.clone())).await;
    assert!(matches!(fetched, Err(Error::Transient { attempts: 2, .. })), "{fetched:?}");
    assert_eq!(reasons, ["the transfer stalled for 200ms"]);
}

#[tokio::test]
async fn dropping_a_transfer_ends_the_process_that_holds_the_connection() {
    let (_folder, git) = repository().await;
    let server = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/a.git", server.local_addr().unwrap());
    let (mut connection, _) = tokio::select! {
        fetched = git.fetch([url], |_| {}) => panic!("{fetched:?}"),
        accepted = server.accept() => accepted.unwrap(),
    };
    let mut request = Vec::new();
    let closed =
        tokio::time::timeout(Duration::from_secs(30), connection.read_to_end(&mut request));
    assert!(closed.await.is_ok());
}

#[tokio::test]
async fn trust_adds_to_inherited_settings_and_stays_inside_the_workspace() {
    let (folder, git) = repository().await;
    let root = dunce::canonicalize(folder.path()).unwrap();
    let paths = ["lib", "..", "/etc", "*", "gone/../.."].into_iter().enumerate();
    let modules = paths.map(|(name, path)| format!("[submodule \"{name}\"]\npath = {path}\n"));
    std::fs::write(root.join(".gitmodules"), modules.collect::<Vec<_>>().concat()).unwrap();

    let inherited = |name: &str| match name {
        "GIT_CONFIG_PARAMETERS" => Some("'a.b=c'".into()),
        _ => None,
    };
    let variables = trust_variables(&root, &root.join("scratch"), inherited).await.unwrap();
    let git = variables.iter().fold(git, |git, (name, value)| git.env(name, value));
    let listing = git.text(["config", "--list", "--show-origin"]).await.unwrap();
    let added: Vec<_> =
        listing.lines().filter_map(|line| line.strip_prefix("command line:\t")).collect();
    let trusted = |path| format!("safe.directory={}{path}", root.display()).replace('\\', "/");
    assert!(added.ends_with(&["a.b=c", &trusted(""), &trusted("/lib")]), "{added:?}");
}

#[cfg(unix)]
#[tokio::test]
async fn another_users_repositories_are_trusted_only_inside_the_workspace() {
    let (folder, git) = repository().await;
    let root = dunce::canonicalize(folder.path()).unwrap();
    let names = ["work space", "work space/lib", "neighbour"];
    for name in names {
        git.run(["init", name]).await.unwrap();
    }
    std::fs::write(root.join("work space/.gitmodules"), "[submodule \"a\"]\npath = lib").unwrap();
    for name in names {
        if std::os::unix::fs::chown(root.join(name), Some(12345), None).is_err() {
            // Only root can give files away.
            return;
        }
    }
    let accepted = async |git: Git| {
        let mut accepted = Vec::new();
        for name in names {
            accepted.push(git.at(name).run(["status"]).await.is_ok());
        }
        accepted
    };
    let git = git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_SYSTEM", "/dev/null");
    assert_eq!(accepted(git.clone()).await, [false; 3]);

    let workspace = root.join(names[0]);
    assert_eq!(accepted(git.clone().trust(&workspace)).await, [true, true, false]);
    let variables = trust_variables(&workspace, &root.join("scratch"), |_| None).await.unwrap();
    let later = variables.iter().fold(git, |git, (name, value)| git.env(name, value));
    assert_eq!(accepted(later).await, [true, true, false]);
}
