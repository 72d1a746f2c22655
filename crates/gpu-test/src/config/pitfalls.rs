//! Refuses YAML that is valid, but would not mean what it seems to. None of this shows once the file is parsed.

use std::path::Path;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::base::error::{Failure, Result};
use crate::base::values;

/// The keys whose values are split into words as by a shell.
const WORD_KEYS: [&str; 3] = ["pytest", "args", "launcher"];

pub(super) fn check(path: &Path, text: &str) -> Result<()> {
    // For each map that is open, whether it has a `<<` so far.
    let mut has_merge = Vec::new();
    let mut follows_word_key = false;
    // A file that is not YAML gets its error from the parse that follows.
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let refuse = |problem: &str, hint: &str| {
            let problem = format!("{}:{}: {problem}", path.display(), span.start.line());
            Err(Failure::usage(problem).with_hint(hint))
        };
        match event {
            Event::MappingStart { .. } => has_merge.push(false),
            Event::MappingEnd { .. } => drop(has_merge.pop()),
            Event::Scalar { value, style, tag, .. } => {
                // The `!` of `run: ! grep TODO` is taken for a tag, which turns the check round.
                if tag
                    .is_some_and(|tag| tag.suffix_in_namespace("!").is_some_and(|it| it.is_empty()))
                {
                    return refuse(
                        "YAML would drop the `!` of this value",
                        "put the value in quotes",
                    );
                }
                if value == "<<"
                    && matches!(style, ScalarStyle::Plain { .. })
                    && has_merge.last_mut().is_some_and(|seen| std::mem::replace(seen, true))
                {
                    let hint = "write `<<: [*first, *second]`, where the first wins";
                    return refuse("this map has `<<` twice", hint);
                }
                if follows_word_key
                    && matches!(style, ScalarStyle::Folded { .. })
                    && value.lines().any(values::has_comment)
                {
                    let hint =
                        "remove the comment, or keep the lines apart with `|` in place of `>`";
                    return refuse("a `#` would hide all the words after it", hint);
                }
                follows_word_key = WORD_KEYS.contains(&&*value);
            }
            _ => {}
        }
    }
    Ok(())
}
