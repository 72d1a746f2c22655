//! The layout of `--dry-run`: headings, each with labelled rows beneath it.

use gpu_test_report::printable;

use crate::console::Console;

/// Text is masked as it is added, so that a mask never takes the place of a quote.
pub(super) struct Outline<'a> {
    console: &'a Console,
    lines: Vec<String>,
}

impl<'a> Outline<'a> {
    pub(super) fn new(console: &'a Console) -> Self {
        Self { console, lines: Vec::new() }
    }

    pub(super) fn heading(&mut self, text: &str) {
        self.lines.extend([String::new(), printable(&self.console.mask(text))]);
    }

    /// Adds nothing if `text` is blank.
    pub(super) fn row(&mut self, label: &str, text: &str) {
        for (index, line) in self.console.mask(text).trim().lines().enumerate() {
            let label = if index == 0 { label } else { "" };
            self.lines.push(format!("  {label:<10}{}", printable(line)));
        }
    }

    /// Adds one row for each of `texts`.
    pub(super) fn rows(&mut self, label: &str, texts: impl IntoIterator<Item: AsRef<str>>) {
        for text in texts {
            self.row(label, text.as_ref());
        }
    }

    /// Makes one shell word of `word`.
    pub(super) fn quote(&self, word: &str) -> String {
        let word = self.console.mask(word);
        // shell-words would quote an option for its `=`, which no shell needs.
        let without_equals = word.replace('=', "");
        let is_plain = !word.is_empty() && shell_words::quote(&without_equals) == without_equals;
        if is_plain { word.into() } else { shell_words::quote(&word).into() }
    }

    pub(super) fn text(&self) -> String {
        self.lines.join("\n").trim_start().into()
    }
}
