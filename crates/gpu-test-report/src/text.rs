//! Text for people to read.

/// Removes colour codes, and escapes characters that would control a terminal or are invalid in
/// XML.
pub fn printable(text: &str) -> String {
    let plain = text.bytes().take_while(|byte| matches!(byte, b' '..=b'~')).count();
    let mut clean = String::with_capacity(text.len());
    clean.push_str(&text[..plain]);
    let mut rest = &text[plain..];
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        match character {
            '\x1b' if after_colour(rest).is_some() => rest = after_colour(rest).unwrap_or(rest),
            '\r' if rest.starts_with('\n') => {}
            '\r' | '\n' => clean.push('\n'),
            '\t' => clean.push('\t'),
            '\u{fffe}' | '\u{ffff}' => clean.extend(character.escape_unicode()),
            _ if character.is_control() => clean.extend(character.escape_unicode()),
            _ => clean.push(character),
        }
    }
    clean
}

fn after_colour(text: &str) -> Option<&str> {
    text.strip_prefix('[')?
        .trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
        .strip_prefix('m')
}

/// [`printable`] text on one line of at most `limit` characters.
pub fn one_line(text: &str, limit: usize) -> String {
    let mut line = printable(text.trim()).replace('\n', "\\n");
    if let Some((end, _)) = line.char_indices().nth(limit) {
        line.truncate(end);
        line.pop();
        line.push('…');
    }
    line
}

/// Seconds as `0.31s`, `12.4s`, `3m05s` or `1h02m`.
pub fn elapsed(seconds: f64) -> String {
    let whole = seconds.round();
    match seconds {
        ..9.995 => format!("{seconds:.2}s"),
        ..59.95 => format!("{seconds:.1}s"),
        ..3599.5 => format!("{}m{:02}s", (whole / 60.0).floor(), whole % 60.0),
        _ => format!("{}h{:02}m", (whole / 3600.0).floor(), (whole % 3600.0 / 60.0).floor()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_goes_and_other_escapes_are_spelled_out() {
        assert_eq!(printable("\x1b[1;31mred\x1b[0m\r\n\x1b[2J\0"), "red\n\\u{1b}[2J\\u{0}");
    }

    #[test]
    fn a_long_line_is_cut_between_characters() {
        assert_eq!(one_line("模\n型型型", 5), "模\\n型…");
    }

    #[test]
    fn times_round_into_the_next_unit() {
        let shown = [0.314, 12.44, 59.96, 185.0, 3720.0].map(elapsed);
        assert_eq!(shown, ["0.31s", "12.4s", "1m00s", "3m05s", "1h02m"]);
    }
}
