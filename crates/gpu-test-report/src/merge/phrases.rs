//! Lists of names and values, for the messages of a merge.

use std::collections::BTreeMap;

/// The most items that a message or a part's name lists.
const MAX_LISTED: usize = 5;

/// Groups `(value, name)` pairs by value. Values and names come out sorted.
pub(super) fn group_by_value<V: Ord, N: Ord>(
    pairs: impl Iterator<Item = (V, N)>,
) -> Vec<(V, Vec<N>)> {
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort();
    let mut groups: BTreeMap<V, Vec<N>> = BTreeMap::new();
    for (value, name) in pairs {
        groups.entry(value).or_default().push(name);
    }
    groups.into_iter().collect()
}

/// Formats groups as `9f2c in a, b; 77e0 in c`.
pub(super) fn describe_groups<V, N: ToString>(
    groups: &[(V, Vec<N>)],
    shown: impl Fn(&V) -> String,
) -> String {
    let group = |(value, names): &(V, Vec<N>)| {
        format!("{} in {}", shown(value), listed(names.iter().map(N::to_string), names.len()))
    };
    groups.iter().map(group).collect::<Vec<_>>().join("; ")
}

/// Lists the first few of `count` items, and says how many more there are.
pub(super) fn listed(items: impl IntoIterator<Item: ToString>, count: usize) -> String {
    let named: Vec<_> = items.into_iter().take(MAX_LISTED).map(|item| item.to_string()).collect();
    match count.saturating_sub(named.len()) {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
