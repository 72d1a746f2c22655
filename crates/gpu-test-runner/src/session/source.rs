//! Where a worker or a snapshot comes from, if it is not forked from the snapshot.

use std::io;
use std::path::PathBuf;
use std::process::Command;

use gpu_test_process::{Output, Tree};

use super::parent::Parent;

pub(crate) enum Source {
    /// A new interpreter.
    Interpreter(Box<Command>),
    /// A fork of a script's pytest, from before it has loaded any plugin.
    Parent { parent: Parent, settings: PathBuf, is_snapshot: bool },
}

impl Source {
    pub(super) async fn start(self) -> io::Result<(Tree, Output)> {
        match self {
            Self::Interpreter(command) => Tree::spawn(*command).await,
            Self::Parent { parent, settings, is_snapshot } => {
                parent.fork(&settings, is_snapshot).await
            }
        }
    }

    /// Completes "cannot …".
    pub(super) fn action(&self) -> String {
        match self {
            Self::Interpreter(command) => format!("start {}", command.get_program().display()),
            Self::Parent { .. } => "fork the script's pytest".into(),
        }
    }
}
