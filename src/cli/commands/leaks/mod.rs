//! `heaplens leaks`.

mod args;
mod dump_dir;
mod dumps;
mod evidence;
mod file_names;
mod fleet;
mod fleet_page;
mod fleet_text;
mod live;
mod order;
pub(super) mod text;

use std::path::Path;
use std::process::ExitCode;

pub(super) use self::args::Args;
use crate::analysis::leaks::Verdict;
use crate::cli::input::loader::url_of;
use crate::cli::output::ending;
use crate::cli::output::table::Printable;
use crate::cli::output::{Output, terminal};
use crate::error::{Error, Result};

/// Any other ending gets the page, since a script's temporary file may end in anything.
const OTHER_FORMATS: &[&str] =
    &["svg", "png", "jpg", "jpeg", "pdf", "txt", "md", "csv", "folded", "gz", "pb", "pprof"];

pub(super) fn run(args: Args) -> Result<ExitCode> {
    let saves_json = args.output.as_deref().is_some_and(|path| ending(path) == "json");
    if args.fleet.is_meant(&args.sources)? {
        let output = args.output.as_deref().map(|path| output(&args, path, &[])).transpose()?;
        return fleet::run(&args, output, saves_json);
    }
    let url = args.sources.iter().find_map(|source| url_of(source).transpose()).transpose()?;
    if args.holders && url.is_none() {
        return Err(Error::invalid_option(
            "--holders needs a live service, since dumps do not say what points to what",
        )
        .with_fix("give the service's URL, or leave the flag out"));
    }
    let could_ask_for_holders = url.is_some() && !args.holders;
    let mut files = if url.is_some() { Vec::new() } else { dumps::list(&args.sources)? };
    let output = args.output.as_deref().map(|path| output(&args, path, &files)).transpose()?;
    let (circumstances, mut evidence) = match url {
        Some(url) => (None, live::ask(&url, &args, output.is_some() && !saves_json)?),
        None if dump_dir::is_meant(&files, &args)? => dump_dir::examine(&files, &args, output.as_ref())
            .map(|(text, evidence)| (Some(text), evidence))?,
        None => {
            files.retain(|file| dump_dir::record_name(file).is_none());
            (None, dumps::judge(files, &args, output.as_ref())?)
        }
    };

    evidence.leaks.notes.iter().for_each(|note| terminal::warn(note));
    evidence.leaks.notes.splice(..0, circumstances.clone());
    if args.json {
        terminal::print_json(&evidence.leaks)?;
    } else if !output.as_ref().is_some_and(Output::is_stdout) {
        let preface = circumstances.map(|text| format!("{}\n", Printable(&text))).unwrap_or_default();
        terminal::print(preface + &text::render(&evidence.leaks, terminal::has_colour()))?;
    }
    let verdict = evidence.leaks.verdict;
    let suggests_holders =
        could_ask_for_holders && !args.json && verdict == Verdict::Leak && evidence.leaks.can_have_holders();
    match output {
        Some(output) if saves_json => output.write(evidence.json()?)?,
        Some(output) => output.write(evidence.into_page(&args.view_options())?)?,
        None if args.json || evidence.next.is_empty() => {}
        None => {
            let words: Vec<String> = evidence
                .next
                .into_iter()
                .chain(args.skip.words())
                .map(|word| terminal::shell_word(&word))
                .collect();
            terminal::hint(&format!("next: heaplens {}", words.join(" ")));
        }
    }
    if suggests_holders {
        terminal::hint(
            "the line that allocates may not be the line to fix: add --holders to find what keeps it alive",
        );
    }
    if args.fail_on_leak && verdict == Verdict::TooEarly {
        terminal::hint("--fail-on-leak fails, because a leak cannot be ruled out yet");
    }
    Ok(if args.fail_on_leak && verdict != Verdict::None { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A page from an earlier call may lie among the dumps. It is no input, and may be replaced.
fn output(args: &Args, path: &Path, files: &[dumps::Candidate]) -> Result<Output> {
    let named: Vec<&Path> = files.iter().filter(|file| file.was_named).map(|file| &*file.path).collect();
    let output = args.access.output(path, &named)?;
    if args.json && output.is_stdout() {
        return Err(
            Error::invalid_option("--json and `-o -` both go to standard output").with_fix("give -o a file")
        );
    }
    if OTHER_FORMATS.contains(&&*ending(path)) {
        return Err(Error::invalid_option(format!(
            "{} would hold a web page, whatever its name says",
            path.display()
        ))
        .with_fix(
            "end it in .html or .json; `heaplens flame` and `heaplens convert` write the other formats",
        ));
    }
    Ok(output)
}
