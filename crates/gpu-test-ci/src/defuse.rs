//! Makes text safe to print in a CI log.

/// Rewrites `text` so that a CI host reads none of its lines as a command.
///
/// GitHub obeys `::name::` after any indentation, and `##[name]` anywhere in a line. Azure
/// Pipelines obeys `##vso[…]`. A space is inserted into each. A carriage return, which also starts
/// a line on those hosts, becomes a line feed. Unlike GitHub's `stop-commands`, this needs no
/// closing line, so it still works if the program is killed half-way.
pub fn defuse(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut safe = String::with_capacity(text.len());
    // The number of visible characters in the line so far, and the last two. Invisible ones are
    // ignored, as they are by a host that compares text by locale.
    let mut visible = 0_usize;
    let mut recent = ['\0'; 2];
    for (index, character) in text.char_indices() {
        if character == '\n' {
            visible = 0;
            recent = ['\0'; 2];
        } else if character.is_ascii_graphic() {
            let opens_command = match character {
                ':' => visible == 1 && recent[1] == ':',
                '[' => recent == ['#', '#'],
                'v' => recent == ['#', '#'] && text[index..].starts_with("vso["),
                _ => false,
            };
            if opens_command && !safe.ends_with(' ') {
                safe.push(' ');
            }
            visible += 1;
            recent = [recent[1], character];
        }
        safe.push(character);
    }
    safe
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn node_ids_and_headings_are_left_alone() {
        let text = "a.py::test_b[c]\n## [notes]\n  x::y";
        assert_eq!(defuse(text), text);
    }

    #[test]
    fn an_invisible_character_does_not_hide_a_command() {
        assert_eq!(defuse("\u{200b}:\u{200b}:error::x"), "\u{200b}:\u{200b} :error::x");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_line_is_a_command(text in "(:|::|#|##|\\[|vso\\[| |\t|\u{a0}|\r|\n|error){0,20}") {
            for line in defuse(&text).split(['\r', '\n']) {
                prop_assert!(!line.trim_start().starts_with("::"));
                prop_assert!(!line.contains("##[") && !line.contains("##vso["));
            }
        }
    }
}
