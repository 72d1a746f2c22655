//! Random histories, in full and in shallow clones, against what git says with all of the history.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use fastrand::Rng;
use gpu_test_changes::{Base, Changes, Git, Head, Query, Status};

const NAMES: [&str; 6] = ["a.py", "with space", "é日本", "-dash", "tab\\there", "line\\nbreak"];
const BRANCHES: usize = 4;

fn git(folder: &Path, args: &[&str], stdin: Stdio) -> Option<String> {
    let output = Command::new("git").current_dir(folder).args(args).stdin(stdin).output().unwrap();
    if output.status.success() { Some(String::from_utf8(output.stdout).unwrap()) } else { None }
}

/// A `git fast-import` stream: branches `b0`, `b1`… that fork, merge, and have clocks that jump.
fn history(random: &mut Rng) -> String {
    let mut stream = String::new();
    let mut tips = [None; BRANCHES];
    let commits = random.usize(10..300);
    let merges = random.usize(2..60);
    for mark in 1..=commits {
        let branch =
            if mark > commits - BRANCHES { commits - mark } else { random.usize(..BRANCHES) };
        let time = 1_700_000_000 + mark * 60 + random.usize(..200);
        let mut lines = format!(
            "commit refs/heads/b{branch}\nmark :{mark}\ncommitter A <a@b> {time} +0000\ndata 0\n"
        );
        let first =
            tips[branch].or_else(|| if mark > 1 { Some(random.usize(1..mark)) } else { None });
        let second = tips[random.usize(..BRANCHES)].filter(|_| random.usize(..merges) == 0);
        for (word, parent) in [("from", first), ("merge", second.filter(|_| second != first))] {
            lines.extend(parent.map(|parent| format!("{word} :{parent}\n")));
        }
        for _ in 0..random.usize(..4) {
            let path = format!("\"d{}/{}\"", random.u8(..4), random.choice(NAMES).unwrap());
            let mode = random.choice(["100644", "100644", "100755", "120000"]).unwrap();
            // With so few contents, a deletion and an addition often make a rename.
            match random.u8(..12) {
                ..4 => writeln!(lines, "D {path}").unwrap(),
                content => writeln!(lines, "M {mode} inline {path}\ndata 2\n{content:02}").unwrap(),
            }
        }
        stream += &lines;
        tips[branch] = Some(mark);
    }
    stream
}

/// Git's letter and the path, with a rename as the deletion and the addition that it is.
fn flattened(changes: &Changes) -> BTreeSet<String> {
    let Changes::Known(list) = changes else { panic!("{changes:?}") };
    let mut lines = BTreeSet::new();
    for file in &list.files {
        let letter = match file.status {
            Status::Modified => 'M',
            Status::Deleted => 'D',
            _ => 'A',
        };
        lines.insert(format!("{letter} {}", file.path));
        lines.extend(file.former_path().map(|path| format!("D {path}")));
    }
    lines
}

fn by_git(server: &Path, from: &str, to: &str) -> BTreeSet<String> {
    let args = ["diff", "--no-renames", "--name-status", "-z", from, to];
    let output = git(server, &args, Stdio::null()).unwrap();
    let fields: Vec<_> = output.split_terminator('\0').collect();
    fields.chunks(2).map(|pair| format!("{} {}", pair[0].replace('T', "M"), pair[1])).collect()
}

#[tokio::test]
async fn the_list_is_what_git_gives_with_the_whole_history() {
    let mut deepened = 0;
    for seed in 0..30 {
        let mut random = Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let [stream, server, clone] =
            ["stream", "server", "clone"].map(|name| folder.path().join(name));
        let run = |folder: &Path, args: &[&str]| git(folder, args, Stdio::null()).unwrap();
        fs::write(&stream, history(&mut random)).unwrap();
        run(folder.path(), &["init", "--bare", "server"]);
        git(&server, &["fast-import"], fs::File::open(stream).unwrap().into()).unwrap();
        let url = format!("file://{}", server.display());
        let depth = random.choice(["--depth=1", "--depth=1", "--depth=7", "--quiet"]).unwrap();
        let scope = random.choice(["--single-branch", "--no-single-branch"]).unwrap();
        run(folder.path(), &["clone", "--no-checkout", "--branch=b0", depth, scope, &url, "clone"]);

        // Later questions meet a clone that earlier ones have deepened in places.
        for other in 1..BRANCHES {
            let name = format!("b{other}");
            let tip = run(&server, &["rev-parse", &name]).trim().to_owned();
            let (base, starts) = if random.u8(..4) == 0 {
                (Base::Exactly(tip.clone()), tip)
            } else {
                (Base::Revision(name.clone()), run(&server, &["merge-base", "--all", &name, "b0"]))
            };
            let query = Query::new(Git::new(&clone), base, Head::CheckedOut(None));
            let changes = query.ask(|note| deepened += usize::from(note.contains("Deep"))).await;
            let listed = flattened(&changes);
            assert!(
                starts.lines().any(|start| by_git(&server, start, "b0") == listed),
                "seed {seed}, {query:?}: {changes:?}"
            );
        }
        assert_eq!(run(&clone, &["fsck", "--no-dangling"]), "");
        assert!(depth != "--quiet" || !clone.join(".git/shallow").exists(), "seed {seed}");
    }
    assert!(deepened > 10, "only {deepened} rounds of deepening were tried");
}
