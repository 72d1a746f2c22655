//! Puts the suites that YAML's `<<` brings in where it stands. The parser puts them last.

use indexmap::IndexMap;
use serde_json::Value;
use serde_saphyr::{MergeKeyPolicy, NonFiniteFloatPolicy};

use super::keys::Top;

const MERGE: &str = "<<";

/// `text` is what `top` was parsed from.
pub(super) fn restore(top: &mut Top, text: &str) {
    let options = serde_saphyr::options! {
        merge_keys: MergeKeyPolicy::AsOrdinary,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        strict_booleans: true,
    };
    if text.contains(MERGE)
        && let Ok(written) = serde_saphyr::from_str_with_options(text, options)
    {
        sort(top, &written);
    }
}

fn sort(top: &mut Top, written: &Value) {
    let keys = entries(written);
    let [suites, platforms] =
        ["suites", "platforms"].map(|key| keys.get(key).map(|it| entries(it)).unwrap_or_default());
    top.suites.sort_by_cached_key(|name, _| suites.get_index_of(name.as_str()));
    for (name, platform) in &mut top.platforms {
        if let Some((platform, written)) = platform.as_mut().zip(platforms.get(name.as_str())) {
            sort(platform, written);
        }
    }
}

/// The entries of a map, or of a list of maps. One that overrides a merged entry keeps that one's place.
fn entries(written: &Value) -> IndexMap<&str, &Value> {
    let mut found = IndexMap::new();
    let add_merged = |found: &mut IndexMap<_, _>, source| {
        for (key, value) in entries(source) {
            found.entry(key).or_insert(value);
        }
    };
    for source in written.as_array().into_iter().flatten() {
        add_merged(&mut found, source);
    }
    for (key, value) in written.as_object().into_iter().flatten() {
        if key == MERGE {
            add_merged(&mut found, value);
        } else {
            found.insert(key.as_str(), value);
        }
    }
    found
}
