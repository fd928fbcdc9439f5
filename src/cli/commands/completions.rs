//! `heaplens completions`.

use std::process::ExitCode;

use crate::cli::output::terminal;
use crate::error::Result;

const EXAMPLES: &str = "\
Examples:
  source <(heaplens completions bash)
  heaplens completions zsh > ~/.zfunc/_heaplens
  heaplens completions fish > ~/.config/fish/completions/heaplens.fish";

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

pub(super) fn run(args: Args, mut command: clap::Command) -> Result<ExitCode> {
    // Written straight to a closed pipe, the generator would panic.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "heaplens", &mut script);
    terminal::print(script).map(|()| ExitCode::SUCCESS)
}
