//! Tells from the stacks of a hung test which ranks wait for which.

use std::path::Path;

use gpu_test_report::{Attempt, Cause};

use super::stacks::Frame;

/// The module with torch's collectives.
const COLLECTIVES: &str = "/torch/distributed/distributed_c10d.py";
const NEVER_ARRIVED: &str = "never arrived";
const APART: &str = "the ranks are not at one place";

/// One process of the test.
#[derive(Default)]
struct Member<'a> {
    rank: Option<&'a str>,
    process: Option<&'a str>,
    /// The collective that it waits in.
    collective: Option<&'a str>,
    /// Its innermost frame in the project's code.
    place: Option<String>,
}

/// Adds [`explain`] to the message of an attempt that hung.
pub(crate) fn add_to(attempt: &mut Attempt, root: &Path) {
    let (Some(message), Some(stacks)) = (&mut attempt.message, &attempt.traceback) else { return };
    let has_hung = matches!(attempt.cause, Some(Cause::Timeout | Cause::Cancelled))
        || message.contains("(exec_timeout)");
    let is_explained = message.contains(NEVER_ARRIVED) || message.contains(APART);
    if let Some(explanation) = explain(stacks, root).filter(|_| has_hung && !is_explained) {
        attempt.traceback = Some(format!("{explanation}\n\n{stacks}"));
        let end = message.find('\n').unwrap_or(message.len());
        message.insert_str(end, &format!("; {explanation}"));
    }
}

/// Returns `None` unless there are ranks, and they are in different places.
///
/// With NCCL a rank leaves a collective at once, and waits at its next use of the result. Then all that
/// can be said is who is where.
pub(crate) fn explain(stacks: &str, root: &Path) -> Option<String> {
    let mut members = members_in(stacks, root);
    let has_ranks = members.iter().any(|member| member.rank.is_some());
    members.retain(|it| if has_ranks { it.rank.is_some() } else { it.place.is_some() });
    if has_ranks {
        // A rank's children, such as a loader's workers, inherit its number. They are listed after it.
        members.sort_by_key(|it| (it.rank, it.collective.is_none(), it.place.is_none()));
        members.dedup_by_key(|it| it.rank);
    }
    members
        .sort_by_key(|it| (it.collective.is_some(), it.rank.and_then(|it| it.parse::<u32>().ok())));

    let mut places: Vec<(&Member<'_>, Vec<&str>)> = Vec::new();
    for member in &members {
        let name = member.rank.or(member.process)?;
        let is_there = |other: &Member<'_>| {
            (other.collective, &other.place) == (member.collective, &member.place)
        };
        match places.iter_mut().find(|(other, _)| is_there(other)) {
            Some((_, names)) => names.push(name),
            None => places.push((member, vec![name])),
        }
    }
    let awaited = members.iter().find_map(|member| member.collective);
    let has_absent = awaited.is_some() && members.iter().any(|it| it.collective.is_none());
    if places.len() < 2 || !(has_ranks || awaited.is_some()) {
        return None;
    }

    let describe = |(member, names): &(&Member<'_>, Vec<&str>)| {
        let is_one = names.len() == 1;
        let nouns = if has_ranks { ["ranks", "rank"] } else { ["processes", "process"] };
        let who = format!("{} {}", nouns[usize::from(is_one)], names.join(", "));
        let is = if is_one { "is" } else { "are" };
        let place = member.place.as_ref().map(|place| format!("at {place}"));
        let place = place.unwrap_or_else(|| "not in the test".into());
        match (member.collective, awaited) {
            (Some(collective), _) => format!("{who} {is} waiting in {collective} {place}"),
            (None, Some(awaited)) => {
                format!("{who} {NEVER_ARRIVED} at {awaited}, and {is} {place}")
            }
            (None, None) => format!("{who} {is} {place}"),
        }
    };
    let text = places.iter().map(describe).collect::<Vec<_>>().join("; ");
    Some(if has_absent { text } else { format!("{APART}: {text}") })
}

/// The headings are those of `session/stacks`, `core/script/ranks.rs` and `_distributed/world.py`.
fn members_in<'a>(stacks: &'a str, root: &Path) -> Vec<Member<'a>> {
    let number_after = |line: &'a str, start: &str| {
        let rest = line.strip_prefix(start)?;
        rest.split(|it: char| !it.is_ascii_digit()).next().filter(|number| !number.is_empty())
    };
    let mut members: Vec<Member<'_>> = Vec::new();
    let mut is_within_rank = false;
    for line in stacks.lines() {
        if let Some(rank) = number_after(line, "==== rank ").or(number_after(line, "Rank ")) {
            is_within_rank = true;
            members.push(Member { rank: Some(rank), ..Member::default() });
        } else if let Some(process) = number_after(line, "Process ").filter(|_| !is_within_rank) {
            let rank = line.split_once(": ").and_then(|(name, _)| name.split_once(", rank "));
            let (rank, process) = (rank.map(|(_, rank)| rank), Some(process));
            members.push(Member { rank, process, ..Member::default() });
        } else if let Some(member) = members.last_mut() {
            member.rank = member.rank.or(number_after(line, "Thread rank "));
            member.add(line, root);
        }
    }
    // The first process of a test that starts its own ranks only waits for them.
    if members.first().is_some_and(|it| it.rank.is_none() && it.collective.is_none()) {
        members.remove(0);
    }
    members
}

impl<'a> Member<'a> {
    /// Frames come from the innermost.
    fn add(&mut self, line: &'a str, root: &Path) {
        let Some(frame) = Frame::parse(line).filter(|_| self.place.is_none()) else { return };
        if frame.file_contains(COLLECTIVES) && !frame.function.starts_with('_') {
            self.collective = Some(frame.function);
        } else if frame.is_in_project(root) {
            let file = frame.file.strip_prefix(root).unwrap_or(&frame.file).display();
            self.place = Some(format!("{file}:{} in {}", frame.line, frame.function));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(number: u32, frames: &[(&str, &str)]) -> String {
        let line =
            |(file, function): &(&str, &str)| format!("  File \"{file}\", line 7 in {function}\n");
        format!("Rank {number}:\n{}", frames.iter().map(line).collect::<String>())
    }

    #[test]
    fn ranks_that_wait_in_no_collective_are_only_placed() {
        let at = |number, function| rank(number, &[("/p/a.py", function)]);
        let stacks = [at(0, "step"), at(1, "load"), at(2, "step")].concat();
        assert_eq!(
            explain(&stacks, Path::new("/p")).unwrap(),
            "the ranks are not at one place: ranks 0, 2 are at a.py:7 in step; rank 1 is at a.py:7 in load"
        );
        assert_eq!(explain(&[at(0, "step"), at(1, "step")].concat(), Path::new("/p")), None);
    }

    #[test]
    fn a_ranks_child_is_not_taken_for_the_rank() {
        let waiting = format!("  File \"{COLLECTIVES}\", line 7 in barrier\n");
        let loading = "  File \"/p/data.py\", line 7 in load\n";
        let family = |rank| {
            format!(
                "Process 1{rank}, rank {rank}: python\n{waiting}\
                 Process 2{rank}, rank {rank}: python\n{loading}\
                 Process 3{rank}, rank {rank}: sleep 60\n"
            )
        };
        assert_eq!(explain(&[family(0), family(1)].concat(), Path::new("/p")), None);
    }

    #[test]
    fn two_different_collectives_have_no_absent_rank() {
        let waiting = |number, name| rank(number, &[(COLLECTIVES, name), ("/p/a.py", "test")]);
        let text =
            explain(&[waiting(0, "barrier"), waiting(1, "broadcast")].concat(), Path::new("/p"));
        assert!(text.unwrap().ends_with(
            "in barrier at a.py:7 in test; rank 1 is waiting in broadcast at a.py:7 in test"
        ));
    }
}
