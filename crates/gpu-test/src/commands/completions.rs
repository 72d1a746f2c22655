//! `gpu-test completions`.

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use crate::cli::Cli;

const NAME: &str = "gpu-test";

pub(super) fn script(shell: Shell) -> String {
    // clap_complete would offer the hidden subcommands too, so it gets a copy without them.
    let whole = Cli::command();
    let visible = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = Command::new(NAME).version(env!("CARGO_PKG_VERSION")).subcommands(visible);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, NAME, &mut script);
    // For bash, clap_complete 4.6 takes the `-` in our name for the start of a subcommand in half
    // the places, so that nothing would complete after one.
    String::from_utf8_lossy(&script).replace("gpu__subcmd__test", "gpu__test")
}
