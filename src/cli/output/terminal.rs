//! Standard output for results; standard error for warnings, hints and progress.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::table::{Printable, Tone};
use crate::error::{Error, Result};
use crate::units::format_duration;

const TICK: Duration = Duration::from_millis(100);

/// Writes to standard output. A reader that has gone, such as `head`, is no error.
pub(crate) fn print(result: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(result.as_ref()).and_then(|()| stdout.flush());
    ignore_closed_pipe(written).map_err(|cause| Error::io("write to standard output", &cause))
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value).map_err(|cause| Error::io("write JSON", &cause.into()))?;
    print(json + "\n")
}

pub(crate) fn ignore_closed_pipe(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|cause| if cause.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(cause) })
}

/// Whether standard output takes colour.
pub(crate) fn has_colour() -> bool {
    takes_colour(&io::stdout())
}

fn takes_colour(stream: &impl IsTerminal) -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    stream.is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

pub(crate) fn warn(message: &str) {
    say(&Tone::Caution.paint("warning: ", takes_colour(&io::stderr())), message);
}

pub(crate) fn hint(message: &str) {
    say("", message);
}

fn say(prefix: &str, message: &str) {
    // With standard error closed there is nobody to tell.
    let _ = writeln!(io::stderr(), "heaplens: {prefix}{}", Printable(message));
}

/// A word that a shell takes as it is, for commands in hints.
pub(crate) fn shell_word(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_./:=@+,".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Sleeps behind a progress bar, or after one line where there is no terminal. `purpose` completes
/// "waiting 60 s ...".
pub(crate) fn wait(duration: Duration, purpose: &str) {
    wait_unless(duration, purpose, || false);
}

pub(crate) fn wait_unless(duration: Duration, purpose: &str, is_cut_short: impl Fn() -> bool) {
    let bar =
        progress(duration.as_millis() as u64, format!("waiting {} {purpose}", format_duration(duration)));
    let started = Instant::now();
    while let Some(left) = duration.checked_sub(started.elapsed()).filter(|_| !is_cut_short()) {
        bar.set_position(started.elapsed().as_millis() as u64);
        std::thread::sleep(left.min(TICK));
    }
    bar.finish_and_clear();
}

/// A bar of `length` steps, or one line where there is no terminal.
pub(crate) fn progress(length: u64, message: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{bar:30}] {percent}%");
    let bar = ProgressBar::new(length)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "));
    if bar.is_hidden() {
        hint(&message);
    }
    bar.set_message(message);
    bar
}

/// Shows a spinner during `work`, if there is a terminal.
pub(crate) fn spin_while<T>(message: &'static str, work: impl FnOnce() -> T) -> T {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
    let spinner = ProgressBar::new_spinner()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
        .with_message(message);
    spinner.enable_steady_tick(TICK);
    let outcome = work();
    spinner.finish_and_clear();
    outcome
}

/// Shows what the library logs, as an application's logger would.
pub(crate) fn show_log() {
    struct Log;
    impl log::Log for Log {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target().starts_with("heaplens")
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                hint(&record.args().to_string());
            }
        }

        fn flush(&self) {}
    }
    if log::set_logger(&Log).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}
