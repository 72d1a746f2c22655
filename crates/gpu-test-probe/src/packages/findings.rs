//! Compares the interpreter's answers with the requirements.

use std::collections::HashMap;
use std::path::PathBuf;

use indexmap::IndexSet;

use super::query::{Answer, Question, Reply};
use super::requirements::{Requirements, TE_CORE, source_of};

/// What a check found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Findings {
    /// The versions of `python`, `torch`, `cuda` and every required name, if they were found.
    pub versions: Vec<Version>,
    /// The required modules that import and have all their symbols, each with its file if it has
    /// one.
    pub modules: Vec<(String, Option<PathBuf>)>,
    /// Each requirement that is not met: a sentence, and perhaps further lines of detail.
    pub unmet: Vec<String>,
}

/// A version that was found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Version {
    /// The name of the package, or `python` or `cuda`.
    pub name: String,
    /// The full version string.
    pub found: String,
    /// Whether the version was required, and matched.
    pub verified: bool,
}

type Versions<'a> = HashMap<&'a str, &'a str>;

impl Findings {
    pub(super) fn of(required: &Requirements, questions: &[Question], replies: &[Reply]) -> Self {
        // Later answers win: what an imported torch reports replaces what was read without
        // importing it.
        let all = replies.iter().flatten().flat_map(|answer| &answer.versions);
        let found: Versions<'_> = all.map(|(name, version)| (&**name, &**version)).collect();
        let mut findings = Self::default();
        let mut unusable = Vec::new();

        for (question, reply) in questions.iter().zip(replies) {
            let (name, problem) = match question {
                Question::MainVersions | Question::Installed { .. } => continue,
                // This module is loaded through the core, whose failure is reported already.
                Question::Module { loaded_by: Some(_), .. } if unusable.contains(&TE_CORE) => {
                    continue;
                }
                Question::Module { name, .. } | Question::Version { name } => {
                    (name.as_str(), import_problem(name, reply, &found))
                }
                Question::Gpus => ("torch", gpu_count_problem(required.gpus, reply, &found)),
            };
            if let (Question::Module { .. }, None, Ok(answer)) = (question, &problem, reply) {
                findings.modules.push((name.into(), answer.file.as_ref().map(PathBuf::from)));
            }
            if let Some(problem) = problem.filter(|_| !unusable.contains(&name)) {
                findings.unmet.push(problem);
                let has_loaded = reply.as_ref().is_ok_and(|answer| !answer.lacks.is_empty());
                if !has_loaded {
                    unusable.push(name);
                }
            }
        }

        let mut unverified = Vec::new();
        for (name, wanted) in &required.versions {
            let is_unusable = source_of(name).is_some_and(|source| unusable.contains(&source));
            let problem = mismatch(name, wanted, &found);
            if is_unusable || problem.is_some() {
                unverified.push(name.as_str());
            }
            findings.unmet.extend(problem.filter(|_| !is_unusable));
        }
        let asked: Vec<_> = required.versions.iter().map(|(name, _)| name.as_str()).collect();
        for name in ["python", "torch", "cuda"].iter().chain(&asked).collect::<IndexSet<_>>() {
            findings.versions.extend(found.get(name).map(|&found| Version {
                name: (*name).into(),
                found: found.into(),
                verified: asked.contains(name) && !unverified.contains(name),
            }));
        }
        findings
    }
}

fn import_problem(name: &str, reply: &Reply, found: &Versions<'_>) -> Option<String> {
    let (problem, file) = match reply {
        Err(crash) => (format!("`{name}` cannot be loaded: {crash}"), None),
        Ok(Answer { absent: true, .. }) => return Some(format!("`{name}` is not installed")),
        Ok(Answer { lacks, error, file, .. }) if !lacks.is_empty() => {
            let cause = error.iter().map(|error| format!("\nits package hid an error: {error}"));
            let problem = format!("`{name}` lacks `{}`", lacks.join("`, `"));
            ([problem].into_iter().chain(cause).collect(), file.as_ref())
        }
        Ok(Answer { error: Some(error), file, .. }) => {
            (format!("`{name}` cannot be loaded: {error}"), file.as_ref())
        }
        Ok(_) => return None,
    };
    let file = file.map(|file| format!("\nfile: {file}"));
    // Show torch's version, since most extensions that fail to load were built for another one.
    let torch = found.get("torch").map(|version| format!("\ntorch: {version}"));
    Some([problem].into_iter().chain(file).chain(torch).collect())
}

fn gpu_count_problem(wanted: u32, reply: &Reply, found: &Versions<'_>) -> Option<String> {
    let answer = match reply {
        Err(crash) => return Some(format!("torch cannot count the GPUs: {crash}")),
        Ok(Answer { error: Some(_), .. }) => return import_problem("torch", reply, found),
        Ok(answer) if answer.absent || answer.gpus >= wanted => return None,
        Ok(answer) => answer,
    };
    let why = match &answer.remark {
        Some(remark) => format!(": {remark}"),
        None if answer.gpus == 0 && build(found) == CPU_BUILD => format!(": it is {CPU_BUILD}"),
        None => String::new(),
    };
    let needed = if wanted == 1 { "1 GPU is".into() } else { format!("{wanted} GPUs are") };
    let torch = found.get("torch").unwrap_or(&"of an unknown version");
    Some(format!("{needed} required, but torch {torch} sees {}{why}", answer.gpus))
}

const CPU_BUILD: &str = "a CPU build";

fn build(found: &Versions<'_>) -> &'static str {
    match (found.get("cuda"), found.get("hip")) {
        (Some(_), _) => "a CUDA build",
        (None, Some(_)) => "a ROCm build",
        (None, None) => CPU_BUILD,
    }
}

fn mismatch(name: &str, wanted: &str, found: &Versions<'_>) -> Option<String> {
    let but = match (found.get(name), found.get("torch")) {
        (Some(version), _) if matches(wanted, version) => return None,
        (Some(version), _) if name == "cuda" => format!("torch was built for {version}"),
        (Some(version), _) => format!("{version} is installed"),
        (None, Some(torch)) if name == "cuda" => {
            format!("torch {torch} is {}, with no CUDA version", build(found))
        }
        (None, _) => "it does not tell its version".into(),
    };
    Some(format!("{name} {wanted} is required, but {but}"))
}

/// As with `==2.6.0.*` in PEP 440, a release covers its pre-releases, such as NVIDIA's `2.6.0a0+…`.
fn matches(wanted: &str, found: &str) -> bool {
    let Some(rest) = found.strip_prefix(wanted) else { return false };
    let is_release = wanted.split('.').all(|part| part.parse::<u64>().is_ok());
    let after_mark = ["a", "b", "rc"].iter().find_map(|mark| rest.strip_prefix(mark));
    rest.is_empty()
        || rest.starts_with(['.', '+', '-'])
        || (is_release && after_mark.is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit())))
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_version_matches_by_whole_leading_components() {
        for wanted in ["2", "2.1", "2.1.0", "2.1.0+cu121"] {
            assert!(matches(wanted, "2.1.0+cu121"), "{wanted}");
        }
        for wanted in ["2.10", "2.", "2.1.1", "2.1.0+cu12", "2.1.0.0", "1.0", ""] {
            assert!(!matches(wanted, "2.1.0+cu121"), "{wanted}");
        }
        assert!(!matches("2.1", "2.10.0"));
        assert!(matches("2.6", "2.6.0a0+ecf3bae40a.nv25.01"));
    }

    #[test]
    fn a_release_covers_its_pre_releases() {
        for found in ["2.6.0a0+df5bbc0.nv24.11", "2.6.0b1", "2.6.0rc2", "2.6.0.dev20241112"] {
            assert!(matches("2.6.0", found), "{found}");
        }
        for (wanted, found) in
            [("2.6.1", "2.6.10a0"), ("2.6.0+df5", "2.6.0+df5a0"), ("2.6.0", "2.6.0abc")]
        {
            assert!(!matches(wanted, found), "{wanted} {found}");
        }
    }
}
