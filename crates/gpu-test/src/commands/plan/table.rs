//! A plan as people read it, in a terminal and in a step summary.

use std::fmt::Write;

use gpu_test_report::{elapsed, one_line};

use super::sizing::Size;
use crate::base::words;

const HEADINGS: [&str; 5] = ["Platform", "Suite", "Shards", "Slowest", "Note"];
pub(super) const MAX_REASON_LENGTH: usize = 300;

/// What is decided for one suite on one platform.
pub(super) struct Row {
    pub(super) platform: Option<String>,
    pub(super) suite: String,
    /// How many jobs the suite gets, or why it is skipped.
    pub(super) size: Result<Size, String>,
}

pub(super) fn text(rows: &[Row]) -> String {
    format!("{}\n\n{}", words::table(&cells(rows)), total(rows))
}

/// Leaves the table out if the text would be longer than `room` bytes.
pub(super) fn markdown(rows: &[Row], room: usize) -> String {
    let heading = format!("### gpu-test plan: {}\n\n", total(rows));
    let mut text = heading.clone();
    for (index, cells) in cells(rows).iter().enumerate() {
        let escaped: Vec<_> = cells.iter().map(|cell| escape(cell)).collect();
        let _ = writeln!(text, "| {} |", escaped.join(" | "));
        if index == 0 {
            let _ = writeln!(text, "{}|", "|---".repeat(cells.len()));
        }
    }
    if text.len() <= room { text } else { heading }
}

/// The headings and then the rows. The first column is left out if no row has a platform.
fn cells(rows: &[Row]) -> Vec<Vec<String>> {
    let of_row = |row: &Row| {
        let (shards, estimate, note) = match &row.size {
            Ok(size) => (size.shards, size.estimate, size.note.clone()),
            Err(reason) => (0, None, Some(format!("skipped: {reason}"))),
        };
        let platform = one_line(row.platform.as_deref().unwrap_or_default(), MAX_REASON_LENGTH);
        let estimate = estimate.map_or_else(|| "-".into(), elapsed);
        [platform, row.suite.clone(), shards.to_string(), estimate, note.unwrap_or_default()]
    };
    let first_column = usize::from(rows.iter().all(|row| row.platform.is_none()));
    let lines = [HEADINGS.map(String::from)].into_iter().chain(rows.iter().map(of_row));
    lines.map(|cells| cells[first_column..].to_vec()).collect()
}

fn total(rows: &[Row]) -> String {
    let sizes = rows.iter().flat_map(|row| &row.size);
    let count = sizes.clone().map(|size| size.shards as usize).sum();
    let jobs = words::count(count, "job");
    let mut estimates = sizes.map(|size| size.estimate);
    match estimates.try_fold(0.0, |slowest, estimate| Some(estimate?.max(slowest))) {
        _ if count == 0 => "nothing to run".into(),
        Some(time) if count == 1 => format!("{jobs}, which should take {}", elapsed(time)),
        Some(slowest) => format!("{jobs}, of which the slowest should take {}", elapsed(slowest)),
        None => jobs,
    }
}

fn escape(text: &str) -> String {
    let safe = |character: char| match character {
        '&' | '<' | '>' | '|' | '*' | '_' | '`' | '[' | ']' | '\\' | '~' | '$' => {
            format!("&#{};", u32::from(character))
        }
        _ => character.into(),
    };
    text.chars().map(safe).collect()
}
