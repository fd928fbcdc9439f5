//! `jeprof --raw`: a dump with the names of its addresses in front.
//!
//! ```text
//! --- symbol
//! binary=/bin/app
//! 0x0000000000005600 outer--inlined
//! ---
//! --- heap
//! heap_v2/524288
//! ```

use std::io::BufRead;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::error::{Error, Result};
use crate::format::hex::{parse_address, parse_hex};
use crate::format::lines::Lines;
use crate::format::{heap_v2, limits};
use crate::profile::{Frame, ProcessAddress, Profile};

pub(super) const MAGIC: &[u8] = b"--- symbol";
const MAX_INLINED: usize = 200;

type Names = HashMap<ProcessAddress, Arc<[Frame]>>;

pub(super) fn read(lines: &mut Lines<impl BufRead>, by_thread: bool) -> Result<Profile> {
    while lines.next()?.is_some_and(|line| line.text != MAGIC) {}
    let names = read_names(lines)?;
    if lines.next()?.is_none_or(|line| line.text != b"--- heap") {
        return Err(Error::invalid_data(
            "this `jeprof --raw` file is cut off, or is not of a heap: it has no `--- heap` section",
        )
        .with_fix("take it again"));
    }
    let mut profile = heap_v2::read_lines(lines, by_thread)?;
    for location in &mut profile.locations {
        // jeprof steps back from every return address but the innermost.
        if let Some(frames) =
            names.get(&location.address).or_else(|| names.get(&ProcessAddress(location.address.0 + 1)))
        {
            location.frames = frames.clone();
        }
    }
    Ok(profile)
}

/// Symbolizes locations from the answer to a POST of `/pprof/symbol`.
pub(crate) fn apply_symbol_page(page: &[u8], profile: &mut Profile) -> Result<()> {
    let names = read_names(&mut Lines::new(page))?;
    for location in profile.locations.iter_mut().filter(|location| location.frames.is_empty()) {
        location.frames = names.get(&location.address).cloned().unwrap_or_default();
    }
    Ok(())
}

fn read_names(lines: &mut Lines<impl BufRead>) -> Result<Names> {
    let (mut names, mut all_frames) = (Names::new(), 0);
    while let Some(line) = lines.next()?.filter(|line| line.text != b"---") {
        let text = String::from_utf8_lossy(line.text);
        let Some((address, chain)) = text.split_once([' ', '\t']) else { continue };
        let Some(address) = parse_address(address) else { continue };
        let frames = split_chain(chain.trim_start());
        all_frames += frames.len() + 1;
        limits::check_count(frames.len(), MAX_INLINED, "inlined calls at one address, the limit")?;
        limits::check_entries(all_frames)?;
        names.insert(address, frames.into());
    }
    Ok(names)
}

/// `outer--inner` becomes frames, innermost first.
fn split_chain(chain: &str) -> Vec<Frame> {
    let mut names = Vec::new();
    let mut start = 0;
    for (index, _) in chain.match_indices("--").filter(|(index, _)| !chain[..*index].ends_with("operator")) {
        names.push(&chain[start..index]);
        start = index + 2;
    }
    names.push(&chain[start..]);
    let is_address = |name: &str| name.len() > 8 && parse_hex(name.as_bytes()).is_some();
    let frames = names.into_iter().rev().filter(|name| *name != "??" && !is_address(name)).map(Frame::named);
    frames.filter(|frame| !frame.is_unnamed()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_where_jeprof_puts_them() {
        let raw =
            b"--- symbol\nbinary=/bin/app\n0x0011 leaf\n0x0020 main--It::operator----step\n0x0030 ??\n---\n\
            --- heap\nheap_v2/1\n@ 0x11 0x21 0x31\n t*: 1: 8 [0: 0]\n";
        let profile = read(&mut Lines::new(&raw[..]), false).unwrap();
        assert_eq!(profile.to_stacks(1), [("0x30;main;It::operator--;step;leaf".to_owned(), 8)]);
    }
}
