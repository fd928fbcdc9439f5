//! What `jeprof URL` asks for beside the dump.

use std::io::Write;

use super::Call;
use crate::error::{Error, Result};
use crate::http::App;
use crate::http::reply::{Reply, TEXT};
use crate::monitor::budget::MIN_WORK;
use crate::profile::{Location, ProcessAddress, Profile};

const MAX_ADDRESSES: usize = 200_000;
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// With its frames, and the tables of the lookup.
const BYTES_PER_ADDRESS: u64 = 512;

/// Names addresses, sent as `0xa+0xb`. Without any, it says that names can be had.
pub(super) fn symbol(app: &App, call: &Call) -> Result<Reply> {
    let Some(upload) = &call.upload else { return Ok(Reply::new(TEXT, "num_symbols: 1\n")) };
    let words =
        upload.split(|byte| *byte == b'+' || byte.is_ascii_whitespace()).filter(|word| !word.is_empty());
    let count = words.clone().try_fold(0, |count, word| parse_address(word).map(|_| count + 1))?;
    if count > MAX_ADDRESSES {
        return Err(too_many());
    }
    let profiler = app.profiler();
    profiler.check_budget_for_profile()?;
    let batch_size =
        profiler.budget().map_or(usize::MAX, |bytes| (bytes / 4 / BYTES_PER_ADDRESS).max(1) as usize);
    let (mut addresses, mut page) = (words.flat_map(parse_address), Vec::new());
    for _ in 0..count.div_ceil(batch_size) {
        let locations =
            addresses.by_ref().take(batch_size).map(|address| Location { address, ..Location::default() });
        let mut batch = Profile { locations: locations.collect(), ..Profile::default() };
        profiler.stamp(&mut batch)?;
        if count <= batch_size {
            profiler.symbolize(&mut batch);
        } else {
            profiler.symbolize_and_forget(&mut batch);
        }
        for location in batch.locations.iter().filter(|location| !location.frames.is_empty()) {
            write_names(location, &mut page);
            if page.len() > MAX_ANSWER_BYTES {
                return Err(too_many());
            }
            // The page is copied as it grows.
            (profiler.budget.require("naming so many addresses", MIN_WORK + 2 * page.len() as u64)).map_err(
                |refusal| refusal.with_fix("send fewer at a time, or run jeprof on /hprof with the binary"),
            )?;
        }
    }
    Ok(Reply::new(TEXT, page))
}

fn parse_address(word: &[u8]) -> Result<ProcessAddress> {
    let number = str::from_utf8(word)
        .ok()
        .and_then(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok());
    number.map(ProcessAddress).ok_or_else(|| {
        Error::invalid_option("the body is not a list of addresses").with_fix("write it like 0x4a10+0x4b2f")
    })
}

fn write_names(location: &Location, page: &mut Vec<u8>) {
    // jeprof splits at `--`, outermost function first, and its folded output at `;`.
    let plain = |name: &str| name.replace(char::is_control, " ").replace("--", "- -").replace(';', ":");
    let names: Vec<String> = location.frames.iter().rev().map(|frame| plain(&frame.function)).collect();
    let _ = writeln!(page, "{:#018x}\t{}", location.address, names.join("--"));
}

fn too_many() -> Error {
    Error::invalid_option("that is too many addresses").with_fix("send them in several requests")
}

/// The program's name alone: jeprof wants no more, and arguments may hold secrets.
pub(super) fn cmdline(app: &App, _call: &Call) -> Result<Reply> {
    let path = app.monitor.target().proc_dir().join("cmdline");
    let words =
        std::fs::read(&path).map_err(|cause| Error::io(format_args!("read {}", path.display()), &cause))?;
    Ok(Reply::new(TEXT, words.split(|&byte| byte == 0).next().unwrap_or_default()))
}
