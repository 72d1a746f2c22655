//! Parses the values of requirements, which flags and `gpu-test.yml` spell alike.

use gpu_test_probe::packages::Preset;

const UNITS: [(&[&str], u64); 4] = [
    (&["gib", "gi", "g"], 1 << 30),
    (&["mib", "mi", "m"], 1 << 20),
    (&["gb"], 1_000_000_000),
    (&["mb"], 1_000_000),
];

/// Parses a size into bytes. A bare number is refused: nobody means bytes by it.
pub(crate) fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let bytes = || {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let (_, scale) = UNITS.iter().find(|(names, _)| names.contains(&unit))?;
        let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
        let digits: u64 = format!("{whole}{fraction}").parse().ok()?;
        Some(digits.checked_mul(*scale)? / 10_u64.checked_pow(fraction.len().try_into().ok()?)?)
    };
    bytes().ok_or_else(|| "expected a size with a unit, such as 20GiB or 512MiB".into())
}

pub(crate) fn version(text: &str) -> Result<String, String> {
    let is_part = |part: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "+-_!".contains(c))
    };
    let text = text.trim();
    let is_version = text.starts_with(|c: char| c.is_ascii_digit()) && text.split('.').all(is_part);
    if is_version {
        return Ok(text.into());
    }
    Err("expected a version's leading components, such as 2.5, with no operator or `*`".into())
}

pub(crate) fn package(text: &str) -> Result<String, String> {
    let name = text.trim();
    module(&name.replace('-', "_")).map_err(|_| "expected a package's name, such as flash-attn")?;
    let known =
        ["python", "torch", "cuda"].into_iter().find(|known| known.eq_ignore_ascii_case(name));
    Ok(known.unwrap_or(name).into())
}

pub(crate) fn version_of(text: &str) -> Result<(String, String), String> {
    let (name, wanted) = text.split_once('=').ok_or("expected NAME=VERSION, such as triton=3.1")?;
    Ok((package(name)?, version(wanted.strip_prefix('=').unwrap_or(wanted))?))
}

pub(crate) fn module(text: &str) -> Result<String, String> {
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
    let text = text.trim();
    let is_name = text.split('.').all(is_word);
    if is_name { Ok(text.into()) } else { Err("expected a module as `import` spells it".into()) }
}

pub(crate) fn symbol(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once(':').and_then(|(of, name)| module(of).ok().zip(module(name).ok()));
    parts.ok_or_else(|| "expected MODULE:NAME, such as torch:compile".into())
}

pub(crate) fn command(text: &str) -> Result<String, String> {
    let text = text.trim();
    if text.is_empty() { Err("expected a program's name".into()) } else { Ok(text.into()) }
}

pub(crate) fn preset(text: &str) -> Result<Preset, String> {
    match text.trim() {
        "transformer-engine" => Ok(Preset::TransformerEngine),
        _ => Err("expected transformer-engine".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_needs_a_unit() {
        let sizes = ["20GiB", " 1.5 g ", "512MiB", "80GB"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [20 << 30, 3 << 29, 512 << 20, 80_000_000_000]);
        for wrong in ["20", "GiB", "-1GiB", "1e3GiB", "2 TB", "99999999999999GiB", "1.2.3G"] {
            assert!(size(wrong).is_err(), "{wrong}");
        }
    }
}
