//! The names by which flags choose suites and variants, such as `unit` or `unit (backend=fused)`.

use crate::base::error::{Failure, Result};
use crate::base::words::suggest;
use crate::cli::Selection;
use crate::config::{Scope, unknown_suite};

/// Splits a list at its commas and spaces, but keeps each name with its variant.
pub(crate) fn split(list: &str) -> Vec<String> {
    let mut names = Vec::new();
    let mut rest = list;
    let is_separator = |character: char| character == ',' || character.is_whitespace();
    while let Some(start) = rest.find(|character| !is_separator(character)) {
        rest = &rest[start..];
        let mut end = rest.find(|it| is_separator(it) || it == '(').unwrap_or(rest.len());
        if rest[end..].trim_start().starts_with('(') {
            end = rest.find(')').map_or(rest.len(), |at| at + 1);
        }
        names.push(rest[..end].into());
        rest = &rest[end..];
    }
    names
}

/// Whether `name` begins with the name of one of the file's suites.
pub(super) fn is_known(config: &Scope, name: &str) -> bool {
    config.suite_names().contains(&parse(name).0)
}

/// The suite's name, and what is in the brackets after it.
fn parse(name: &str) -> (&str, Vec<&str>) {
    let Some((suite, labels)) = name.split_once('(') else { return (name.trim(), Vec::new()) };
    (suite.trim(), labels.trim_end().trim_end_matches(')').split(", ").map(str::trim).collect())
}

/// The variants that `name` stands for. Reports add the labels of the job, which are passed over.
pub(super) fn variants(config: &Scope, name: &str) -> Result<Vec<Scope>> {
    let (suite, labels) = parse(name);
    let all = config.suite(suite)?.variants()?;
    if labels.is_empty() || all[0].variant.is_none() && !labels.iter().any(|it| it.contains('=')) {
        return Ok(all);
    }
    // A label comes after a comma and a space. In `backend=gloo,nccl` the second word is none.
    let labels = labels.into_iter().filter(|label| label.contains('='));
    let values: Vec<_> = labels.flat_map(|label| label.split(',')).map(str::trim).collect();
    let fits = |scope: &&Scope| {
        let own = scope.variant.as_deref().unwrap_or_default();
        !values.is_empty() && values.iter().all(|value| own.split(',').any(|it| it == *value))
    };
    let found: Vec<_> = all.iter().filter(fits).cloned().collect();
    if found.is_empty() {
        let titles: Vec<_> = all.iter().map(Scope::title).collect();
        let hint =
            suggest(name, "variants", &titles.iter().map(String::as_str).collect::<Vec<_>>());
        return Err(Failure::usage(format!("there is no variant `{name}`")).with_hint(hint));
    }
    Ok(found)
}

/// Applies `-i`, `-x`, `-f` and `-l` to each variant of each suite, which keep their order.
pub(super) fn choose(config: &Scope, selection: &Selection) -> Result<Vec<Scope>> {
    let mut all = Vec::new();
    for name in config.suite_names() {
        all.extend(config.suite(name)?.variants()?);
    }
    let titles: Vec<_> = all.iter().map(Scope::title).collect();
    let positions = |name: &String| {
        let named: Vec<_> = variants(config, name)?.iter().map(Scope::title).collect();
        Ok((0..titles.len()).filter(|&index| named.contains(&titles[index])).collect())
    };
    let chosen = apply(selection, all.len(), positions, &config.suite_names())?;
    Ok(chosen.into_iter().map(|index| all[index].clone()).collect())
}

/// As [`choose`], for whole suites.
pub(super) fn choose_whole<'a>(names: &[&'a str], selection: &Selection) -> Result<Vec<&'a str>> {
    let position = |name: &String| {
        let found = names.iter().position(|known| known == name);
        Ok(vec![found.ok_or_else(|| unknown_suite(name, names))?])
    };
    let chosen = apply(selection, names.len(), position, names)?;
    Ok(chosen.into_iter().map(|index| names[index]).collect())
}

/// Chooses among `count` things. `positions` gives those that a name stands for.
fn apply(
    selection: &Selection,
    count: usize,
    positions: impl Fn(&String) -> Result<Vec<usize>>,
    suites: &[&str],
) -> Result<Vec<usize>> {
    let of =
        |list: &[String]| Ok(list.iter().map(&positions).collect::<Result<Vec<_>>>()?.concat());
    let include: Vec<usize> = of(&selection.include)?;
    let exclude = of(&selection.exclude)?;
    let first = of(selection.first.as_slice())?.into_iter().min().unwrap_or(0);
    let last = of(selection.last.as_slice())?.into_iter().max().unwrap_or(count - 1);

    let is_chosen =
        |index: &usize| (include.is_empty() || include.contains(index)) && !exclude.contains(index);
    let chosen: Vec<_> = (first..=last).filter(is_chosen).collect();
    if chosen.is_empty() {
        let hint = format!("the suites, in order, are {}", suites.join(", "));
        return Err(Failure::usage("no suite is left to run").with_hint(hint));
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_not_split_inside_a_variant() {
        let names = split(" a,b  unit (x=1,y=2, cuda),c(z=3)\nd");
        assert_eq!(names, ["a", "b", "unit (x=1,y=2, cuda)", "c(z=3)", "d"]);
    }
}
