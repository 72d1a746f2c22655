//! Which of a suite's tests run.

use std::collections::BTreeSet;

use serde::Serialize;

/// Narrows the tests that a suite's arguments give. The default leaves them all. `_selection.py`
/// applies it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[allow(clippy::exhaustive_structs, reason = "only this project's crates use it")]
pub struct Selection {
    /// Unless this is empty, a test runs only if one of these names it, or its class, file or folder.
    /// Each begins as an id does, or with an absolute path that has `/` between its names.
    pub only: BTreeSet<String>,
    /// Entries of `only`, in the order in which a worker is to take them before plugins have their say.
    pub order: Vec<String>,
    /// Unless this is empty, a worker runs just these of the selected tests, in just this order.
    #[serde(skip)]
    pub sequence: Vec<String>,
    /// The ids of the tests that do not run.
    pub without: BTreeSet<String>,
    /// Tests with these [`parameters`](gpu_test_report::Attempt::parameters) run too, since an id that only
    /// numbers them may now be another test's.
    pub parameters: BTreeSet<String>,
    /// In a shell command, `without` is meant for only so many calls, since a later one may run the same
    /// tests in another way. It applies to those that are forked.
    pub calls_without: usize,
    /// The absolute paths of scripts that run whole, also with the tests that they load from other files.
    pub whole_scripts: BTreeSet<String>,
    /// Whether a script's later calls run whole, and those of its children. It may have stopped before them.
    pub is_for_first_call: bool,
    /// Whether pytest looks at the paths of `only` in place of its `testpaths`, if its arguments name no
    /// path.
    pub replaces_testpaths: bool,
}

impl Selection {
    /// Whether every test runs.
    pub fn is_all(&self) -> bool {
        self.only.is_empty() && self.without.is_empty()
    }
}
