//! Holders in words, which the terminal and the page each set in their own way.

use crate::analysis::holders::{Holder, Hop, Reason, Undecided};
use crate::analysis::leaks::Suspect;
use crate::profile::{end_of_path, short_name, short_path};
use crate::units::{format_bytes, format_count};

const MAX_HOPS: usize = 6;
const HOLDERS_OF_A_SUSPECT: usize = 5;

/// A first line, and those that stand indented under it.
pub(crate) type Paragraph<'a> = Vec<Vec<Piece<'a>>>;

/// Its text comes from symbols or from a service, and is not yet escaped.
pub(crate) enum Piece<'a> {
    Words(String),
    Size(u64),
    Function(&'a str),
    Hop(&'a str),
    /// `file:line`.
    Location(&'a str),
    /// Leads from one hop to the next.
    Arrow,
    /// A space at which a long line is best broken.
    Gap,
}

impl Piece<'_> {
    pub(crate) fn text(&self) -> String {
        match self {
            Self::Words(words) => words.clone(),
            Self::Size(bytes) => format_bytes(*bytes),
            Self::Function(function) => short_name(function).into_owned(),
            Self::Hop(name) => (*name).to_owned(),
            Self::Location(location) => format!(" ({})", place(location)),
            Self::Arrow => "-> ".to_owned(),
            Self::Gap => " ".to_owned(),
        }
    }
}

/// At most `limit` of each list, and then what is left of them and of `total`.
pub(crate) fn paragraphs<'a>(
    holders: &'a [Holder],
    undecided: &'a [Undecided],
    total: u64,
    limit: usize,
) -> Vec<Paragraph<'a>> {
    let sum = |limit| {
        let holders = holders.iter().take(limit).map(|it| it.bytes);
        holders.chain(undecided.iter().take(limit).map(|it| it.bytes)).fold(0, u64::saturating_add)
    };
    let describe = |holder: &'a Holder| if holder.reachable { held(holder) } else { lost(holder) };
    let mut all: Vec<_> = holders.iter().take(limit).map(describe).collect();
    all.extend(undecided.iter().take(limit).map(unknown));
    let (shown, listed) = (sum(limit), sum(usize::MAX));
    let mut rest = |bytes, text: String| all.push(vec![vec![Piece::Size(bytes), Piece::Words(text)]]);
    let left_out = holders.len().saturating_sub(limit) + undecided.len().saturating_sub(limit);
    if left_out > 0 {
        rest(listed - shown, format!(" more is in {}", count(left_out as u64, "smaller holder")));
    }
    if total > listed {
        let more = if listed > 0 { " more" } else { "" };
        rest(total - listed, format!("{more} is spread too thin to list"));
    }
    if all.is_empty() {
        all.push(vec![vec![words("The scan found no holder.")]]);
    }
    all
}

/// `None` unless its holders were looked for.
pub(crate) fn of_suspect(suspect: &Suspect) -> Option<Vec<Paragraph<'_>>> {
    let undecided = suspect.undecided.as_deref().unwrap_or_default();
    Some(paragraphs(suspect.holders.as_ref()?, undecided, 0, HOLDERS_OF_A_SUSPECT))
}

fn held(holder: &Holder) -> Paragraph<'_> {
    let amount = match holder.entries {
        0 | 1 => count(holder.objects, "block"),
        entries => format!("{} entries", format_count(entries)),
    };
    let mut first = vec![Piece::Size(holder.bytes), Piece::Words(format!(" in {amount},")), Piece::Gap];
    first.push(words("allocated by "));
    first.extend(site(&holder.function, &holder.location));
    if holder.path.is_empty() {
        return vec![first];
    }
    first.extend([words(","), Piece::Gap, words("held through")]);
    let (mut path, tail) = (Vec::from_iter(hop(&holder.path[0])), start_of_tail(&holder.path));
    if tail > 1 {
        path.extend([Piece::Gap, Piece::Arrow, Piece::Words(format!("({} hops)", tail - 1))]);
    }
    for step in &holder.path[tail..] {
        path.extend([Piece::Gap, Piece::Arrow]);
        path.extend(hop(step));
    }
    vec![first, path]
}

/// The middle of a long path is a framework's way to some shared state, and one of many such ways.
fn start_of_tail(path: &[Hop]) -> usize {
    if path.len() <= MAX_HOPS {
        return 1;
    }
    let mut last = path.len() - (MAX_HOPS - 2)..path.len();
    let start = last.start;
    last.find(|&nth| path[nth].name.starts_with("Arc<")).unwrap_or(start)
}

fn lost(holder: &Holder) -> Paragraph<'_> {
    let (opening, unit) = match (holder.cycle, holder.path.is_empty()) {
        (true, false) => ("a cycle of ", "cycle"),
        (true, true) => ("a cycle", "cycle"),
        (false, false) => ("nothing points to ", "such block"),
        (false, true) => ("nothing points to it", "block"),
    };
    let mut first = vec![Piece::Size(holder.bytes), words(" unreachable: "), words(opening)];
    for (index, step) in holder.path.iter().enumerate() {
        match index {
            0 => {}
            _ if !holder.cycle => first.extend([Piece::Gap, Piece::Arrow]),
            _ if index + 1 == holder.path.len() => first.extend([Piece::Gap, words("and ")]),
            _ => first.extend([words(","), Piece::Gap]),
        }
        first.extend(hop(step));
    }
    let amount = match holder.entries {
        0 => String::new(),
        entries => format!("{}, ", count(entries, unit)),
    };
    let mut second = vec![Piece::Words(amount + "allocated mostly by ")];
    second.extend(site(&holder.function, &holder.location));
    vec![first, second]
}

fn unknown(part: &Undecided) -> Paragraph<'_> {
    let mut line = vec![words("The scan cannot tell who holds "), Piece::Size(part.bytes)];
    line.extend([Piece::Gap, words("from ")]);
    line.extend(site(&part.function, &part.location));
    let reason = match part.reason {
        Reason::Moved => "pointers to it moved during the scan",
        Reason::Spare => "only what looks like a container's unused space points to it",
        Reason::Stale => "only stale-looking pointers lead to it, and more of its kind is unreachable",
        Reason::Registers => "nothing in memory points to it, but a thread's registers could not be read",
        Reason::Unknown => "a newer heaplens command can say why",
    };
    line.extend([words(":"), Piece::Gap, words(reason)]);
    vec![line]
}

fn site<'a>(function: &'a str, location: &'a Option<String>) -> impl Iterator<Item = Piece<'a>> {
    [Piece::Function(function)].into_iter().chain(location.as_deref().map(Piece::Location))
}

fn hop(hop: &Hop) -> impl Iterator<Item = Piece<'_>> {
    [Piece::Hop(&hop.name)].into_iter().chain(hop.location.as_deref().map(Piece::Location))
}

/// A dependency's file keeps its package, so that it is not taken for the user's.
fn place(location: &str) -> &str {
    let short = short_path(location);
    end_of_path(location).filter(|_| short == location).unwrap_or(short)
}

fn words(text: &str) -> Piece<'static> {
    Piece::Words(text.to_owned())
}

fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_count(count), if count == 1 { "" } else { "s" })
}
