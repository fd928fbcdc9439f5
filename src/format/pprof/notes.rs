//! Notes in pprof. Each is a comment, which any viewer shows, and a field of our own gives its kind.

use super::proto;
use crate::profile::{Note, NoteKind};

// The kinds as they are stored. One that is not known here reads as `OTHER`.
const OTHER: u32 = 0;
const GAP: u32 = 1;
const NO_NAMES: u32 = 2;
const LOST_STACKS: u32 = 3;

pub(super) fn write(note: &Note) -> proto::Note {
    let (kind, file_name) = match &note.kind {
        NoteKind::Other => (OTHER, ""),
        NoteKind::Gap => (GAP, ""),
        NoteKind::NoNames { file_name } => (NO_NAMES, file_name.as_str()),
        NoteKind::LostStacks => (LOST_STACKS, ""),
    };
    proto::Note { text: note.text.clone(), kind, file_name: file_name.to_owned() }
}

/// `None` for a comment that another tool left for its own use.
pub(super) fn kind_of(comment: &str, stored: &[proto::Note]) -> Option<NoteKind> {
    let Some(note) = stored.iter().find(|note| note.text == comment) else { return kind_by_wording(comment) };
    Some(match note.kind {
        GAP => NoteKind::Gap,
        NO_NAMES => NoteKind::NoNames { file_name: note.file_name.clone() },
        LOST_STACKS => NoteKind::LostStacks,
        _ => NoteKind::Other,
    })
}

/// Format version 1 stored only the text, and `go tool pprof` drops our field when it rewrites a file. These
/// words are in users' files, so they stay here however today's notes are worded.
fn kind_by_wording(comment: &str) -> Option<NoteKind> {
    const GAPS: [&str; 4] = [
        "% of the total has a frame with no name",
        "% of the total has no stack",
        "The profile holds nothing",
        "The program has no line tables",
    ];
    const LOSSES: [&str; 3] = ["cut off: ", "gzip data is cut off", "last stack has no counts"];

    // Notes are whole sentences. Other tools keep settings in their comments, such as `executableInfo=3;0;0`.
    if !comment.contains(' ') || !comment.trim_end().ends_with('.') || comment.starts_with('#') {
        return None;
    }
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| comment.contains(phrase));
    Some(match comment.strip_prefix("No names from ").and_then(|rest| rest.split_once(": ")) {
        Some((file_name, _)) => NoteKind::NoNames { file_name: file_name.to_owned() },
        None if has_any(&GAPS) => NoteKind::Gap,
        None if has_any(&LOSSES) => NoteKind::LostStacks,
        None => NoteKind::Other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_kind_outranks_the_wording() {
        for note in
            [Note::new(NoteKind::LostStacks, "Half is gone"), Note::from("The profile holds nothing.")]
        {
            assert_eq!(kind_of(&note, &[write(&note)]), Some(note.kind));
        }
    }

    #[test]
    fn notes_of_version_one_are_known_by_their_words() {
        let no_names = NoteKind::NoNames { file_name: "libz.so.1".into() };
        for (text, kind) in [
            (
                "3.5% of the total has a frame with no name (in app). Deploy the file unstripped.",
                Some(NoteKind::Gap),
            ),
            ("No names from libz.so.1: cannot read /lib/libz.so.1: it is cut off: so.", Some(no_names)),
            ("The dump seems cut off: it ends before MAPPED_LIBRARIES.", Some(NoteKind::LostStacks)),
            ("The dump seems cut off in MAPPED_LIBRARIES. Its totals are whole.", Some(NoteKind::Other)),
            ("executableInfo=3;0;0", None),
        ] {
            assert_eq!(kind_of(text, &[]), kind, "{text}");
        }
    }
}
