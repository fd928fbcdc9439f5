//! The terminal, and files that are never left half written.

mod cleanup;
mod destination;
mod draft;
pub(super) mod holder_text;
pub(super) mod table;
pub(super) mod terminal;

pub(super) use self::destination::{Output, ending, replace, write_quietly};
