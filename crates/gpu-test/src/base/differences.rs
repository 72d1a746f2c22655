//! How two tables of names and versions differ.

use std::collections::{BTreeMap, BTreeSet};

/// Those with two versions come first, and those that are only new last.
pub(crate) fn package_changes(
    before: &BTreeMap<String, String>,
    now: &BTreeMap<String, String>,
) -> Vec<String> {
    let mut changes: Vec<_> = differing(before, now).collect();
    changes.sort_by_key(|(_, before, now)| (before.is_none(), now.is_none()));
    let describe = |(name, before, now): (&str, Option<&str>, Option<&str>)| {
        format!("{name} ({} then, {} now)", before.unwrap_or("none"), now.unwrap_or("none"))
    };
    changes.into_iter().map(describe).collect()
}

pub(crate) fn differing<'a>(
    before: &'a BTreeMap<String, String>,
    now: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = (&'a str, Option<&'a str>, Option<&'a str>)> {
    let names: BTreeSet<_> = before.keys().chain(now.keys()).collect();
    let value = |map: &'a BTreeMap<String, String>, name: &str| map.get(name).map(String::as_str);
    let all =
        names.into_iter().map(move |name| (name.as_str(), value(before, name), value(now, name)));
    all.filter(|(_, before, now)| before != now)
}
