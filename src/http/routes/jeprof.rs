//! What `jeprof URL` asks for beside the dump.

use std::io::Write;

use super::Call;
use crate::error::{Error, Result};
use crate::http::App;
use crate::http::reply::{Reply, TEXT};
use crate::profile::{Location, ProcessAddress, Profile};

const MAX_ADDRESSES: usize = 200_000;
const MAX_ANSWER_BYTES: usize = 32 << 20;

/// Names addresses, sent as `0xa+0xb`. Without any, it says that names can be had.
pub(super) fn symbol(app: &App, call: &Call) -> Result<Reply> {
    let Some(upload) = &call.upload else { return Ok(Reply::new(TEXT, "num_symbols: 1\n")) };
    let too_many =
        || Error::invalid_option("that is too many addresses").with_fix("send them in several requests");
    let mut profile = Profile::default();
    let is_separator = |c: char| c == '+' || c.is_whitespace();
    for word in String::from_utf8_lossy(upload).split(is_separator).filter(|word| !word.is_empty()) {
        let address =
            u64::from_str_radix(word.trim_start_matches("0x"), 16).map(ProcessAddress).map_err(|_| {
                Error::invalid_option("the body is not a list of addresses")
                    .with_fix("write it like 0x4a10+0x4b2f")
            })?;
        if profile.add_location(Location { address, ..Location::default() }).index() >= MAX_ADDRESSES {
            return Err(too_many());
        }
    }
    app.profiler().stamp(&mut profile)?;
    app.profiler().symbolize(&mut profile);

    let mut page = Vec::new();
    for location in profile.locations.iter().filter(|location| !location.frames.is_empty()) {
        // jeprof splits at `--`, outermost function first, and its folded output at `;`.
        let plain = |name: &str| name.replace(char::is_control, " ").replace("--", "- -").replace(';', ":");
        let names: Vec<String> = location.frames.iter().rev().map(|frame| plain(&frame.function)).collect();
        let _ = writeln!(page, "{:#018x}\t{}", location.address, names.join("--"));
        if page.len() > MAX_ANSWER_BYTES {
            return Err(too_many());
        }
    }
    Ok(Reply::new(TEXT, page))
}

/// The program's name alone: jeprof wants no more, and arguments may hold secrets.
pub(super) fn cmdline(app: &App, _call: &Call) -> Result<Reply> {
    let path = app.monitor.target().proc_dir().join("cmdline");
    let words =
        std::fs::read(&path).map_err(|cause| Error::io(format_args!("read {}", path.display()), &cause))?;
    Ok(Reply::new(TEXT, words.split(|&byte| byte == 0).next().unwrap_or_default()))
}
