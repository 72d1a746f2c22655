//! The files that differ from a commit.

use std::collections::BTreeSet;

use gpu_test_git::Git;

use crate::answer::{File, Status, Unknown};

/// Detects edited renames among at most 100 by 100 files, since that takes quadratic time. Beyond
/// the limit a rename is a deletion and an addition, which a filter treats the same way.
pub(super) const RENAMES: [&str; 2] = ["--find-renames", "-l100"];

// The modes that git gives such entries in a tree.
const LINK_MODE: &str = "120000";
const SUBMODULE_MODE: &str = "160000";

pub(super) async fn commits(git: &Git, from: &str, to: &str) -> Result<Vec<File>, Unknown> {
    // Use `diff-tree`, which unlike `git diff` ignores the user's settings. Hide the index from it:
    // it would load that needlessly, which in a large repository takes as long as the comparison.
    let git = git.clone().env("GIT_INDEX_FILE", "");
    compare(&git, &["diff-tree", "-r"], &[from, to]).await
}

pub(super) async fn working_tree(git: &Git, from: &str) -> Result<Vec<File>, Unknown> {
    // Unlike `diff-index`, `diff` leaves out files of which only the timestamp changed.
    let git = git.clone().config("diff.relative", "false").config("diff.autoRefreshIndex", "true");
    let from = [from];
    let (files, untracked) = tokio::join!(
        compare(&git, &["diff"], &from),
        git.run(["ls-files", "-z", "--others", "--exclude-standard", "--full-name", "--", ":/"])
    );
    let mut files = files?;
    let untracked = untracked?;
    let untracked = String::from_utf8_lossy(&untracked);
    let mut untracked: BTreeSet<_> = untracked.split_terminator('\0').collect();
    for file in &mut files {
        // After `git rm --cached` a file is on both lists.
        if untracked.remove(file.path.as_str()) || untracked.remove(&*format!("{}/", file.path)) {
            file.status = Status::Modified;
        }
    }
    // A clone inside the clone is listed as a folder, and not by its files.
    files.extend(untracked.iter().map(|path| File {
        path: path.trim_end_matches('/').into(),
        status: Status::Added,
        is_submodule: path.ends_with('/'),
        is_link: false,
    }));
    Ok(files)
}

async fn compare(git: &Git, command: &[&str], commits: &[&str]) -> Result<Vec<File>, Unknown> {
    let format = ["--raw", "-z", "--ignore-submodules=none"];
    let run = |renames| git.run([command, &format, renames, commits, &["--"]].concat());
    let output = match run(&RENAMES).await {
        Ok(output) => output,
        // Finding renames reads contents, which a partial clone may be unable to get.
        Err(_) => run(&["--no-renames"]).await?,
    };
    parse(&String::from_utf8_lossy(&output))
        .ok_or_else(|| Unknown("git's list of changed files ends in the middle".into()))
}

/// Each entry is `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`, and then one or two paths.
fn parse(output: &str) -> Option<Vec<File>> {
    let mut fields = output.split_terminator('\0');
    let mut files = Vec::new();
    while let Some(header) = fields.next() {
        let words = header.strip_prefix(':')?.split(' ');
        let [is_submodule, is_link] =
            [SUBMODULE_MODE, LINK_MODE].map(|mode| words.clone().take(2).any(|it| it == mode));
        let status = match words.clone().nth(4)?.bytes().next()? {
            b'A' => Status::Added,
            b'D' => Status::Deleted,
            b'R' => Status::Renamed(fields.next()?.into()),
            _ => Status::Modified,
        };
        files.push(File { path: fields.next()?.into(), status, is_submodule, is_link });
    }
    Some(files)
}
