//! Masks each of the runner's events once, so that nothing which reads events can leak a secret.

use gpu_test_ci::{MIN_SECRET_BYTES, declared_secrets};
use gpu_test_runner::{Event, Work};

use crate::console::{Console, MaskedIds};

pub(super) struct EventMask<'a> {
    console: &'a Console,
    ids: MaskedIds,
    /// A script speaks to the CI host. What pytest's tests print may only be data that looks so.
    is_script: bool,
}

impl<'a> EventMask<'a> {
    pub(super) fn new(work: &Work, console: &'a Console) -> Self {
        Self { console, ids: MaskedIds::default(), is_script: *work != Work::Pytest }
    }

    pub(super) fn apply(&mut self, event: &mut Event) {
        let console = self.console;
        match event {
            Event::Secret(secret) if self.is_script => console.add_secret_for_job(secret),
            Event::Secret(secret) => self.declare(secret),
            Event::Collected(ids) => ids.iter_mut().for_each(|id| self.ids.mask(id, console)),
            Event::Started(id) => self.ids.mask(id, console),
            Event::Voided { attempt, .. } => self.ids.mask(&mut attempt.test, console),
            Event::Slow { what, stacks, .. } => {
                self.ids.mask(what, console);
                if let Some(text) = stacks {
                    console.mask_in_place(text);
                }
            }
            Event::Retrying(test) | Event::Finished(test) => {
                for attempt in test.attempts() {
                    self.search(attempt.output.as_deref().unwrap_or_default());
                }
                self.ids.mask(&mut test.id, console);
                test.edit_suspects(|id| self.ids.mask(id, console));
                test.edit_text(|text| console.mask_in_place(text));
            }
            Event::RankOutput { test, lines, .. } => {
                self.search(lines);
                self.ids.mask(test, console);
                console.mask_in_place(lines);
            }
            Event::Output(text)
            | Event::Header(text)
            | Event::Footer(text)
            | Event::Warning(text)
            | Event::Note(text) => {
                self.search(text);
                console.mask_in_place(text);
            }
            _ => {}
        }
    }

    /// Finds what was declared where [`Event::Secret`] does not look, as in captured output.
    fn search(&self, output: &str) {
        for secret in declared_secrets(output) {
            self.declare(&secret);
        }
    }

    fn declare(&self, secret: &str) {
        if secret.len() >= MIN_SECRET_BYTES {
            self.console.add_secret(secret);
        }
    }
}
