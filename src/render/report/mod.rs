//! The report page: one HTML file that needs nothing else, and reads without its script.

mod chart;
mod memory;
mod sites;

use std::fmt::{self, Write};

use super::Escaped;
use crate::analysis::breakdown::Breakdown;
use crate::analysis::leaks::{LeakReport, Verdict};
use crate::calendar::Utc;
use crate::error::Error;
use crate::units::format_bytes;

pub(crate) struct Page<'a> {
    /// The program, URL or directory that the report is about.
    pub(crate) subject: &'a str,
    pub(crate) time: Utc,
    /// The verdict, or why there is none.
    pub(crate) leaks: Result<&'a LeakReport, &'a Error>,
    pub(crate) memory: Option<&'a Breakdown>,
    /// An SVG of the live heap.
    pub(crate) flamegraph: Option<&'a str>,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) downloads: Vec<Link>,
    /// What only a running service can offer.
    pub(crate) live: Option<Live>,
}

pub(crate) struct Warning {
    pub(crate) cause: String,
    pub(crate) fix: String,
}

pub(crate) struct Link {
    pub(crate) text: String,
    /// Relative, or a `data:` URL.
    pub(crate) url: String,
    /// Save it under this name, rather than open it.
    pub(crate) file_name: Option<String>,
}

pub(crate) struct Live {
    pub(crate) routes: Vec<Link>,
    pub(crate) can_track: bool,
    /// Newest first.
    pub(crate) saved: Vec<SavedProfile>,
}

/// A profile that was written as memory neared the limit.
pub(crate) struct SavedProfile {
    pub(crate) percent: u8,
    pub(crate) time: Utc,
    pub(crate) is_from_this_life: bool,
    pub(crate) graph: Link,
    pub(crate) file: Link,
}

pub(crate) fn render(page: &Page<'_>) -> String {
    let mut html = String::new();
    // Writing to a `String` cannot fail.
    let _ = page.write(&mut html);
    html
}

impl Page<'_> {
    fn write(&self, html: &mut String) -> fmt::Result {
        let (class, word) = match self.leaks.map(|leaks| leaks.verdict) {
            Ok(Verdict::Leak) => ("leak", "Leak"),
            Ok(Verdict::None) => ("none", "No leak"),
            Ok(Verdict::TooEarly) => ("too-early", "Too early"),
            Err(_) => ("unknown", "No verdict"),
        };
        let (headline, details) =
            self.leaks.map_or_else(|error| (error.to_string(), None), LeakReport::headline_and_details);
        let subject = Escaped(self.subject);
        writeln!(
            html,
            r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{word}: {subject} · heaplens</title><link rel="icon" href="data:,"><style>{}</style></head>
<body><header><b>heaplens</b><span class="subject">{subject}</span><time>{}</time></header><main>
<section id="verdict" class="{class}"><div class="lead"><span class="badge">{word}</span><h1>{}</h1>
<button id="copy" hidden>Copy summary</button></div>"#,
            include_str!("style.css"),
            self.time,
            Escaped(&headline),
        )?;
        if let Some(details) = details {
            writeln!(html, r#"<p id="details-of-verdict" class="quiet">{}</p>"#, Escaped(&details))?;
        }
        self.write_figures(html)?;
        writeln!(html, "</section>")?;
        self.write_warnings(html)?;
        if let Some(live) = &self.live {
            write_saved(html, &live.saved)?;
        }
        if let Ok(leaks) = self.leaks {
            chart::write_section(html, leaks)?;
            sites::write_sections(html, leaks, self.live.is_some())?;
        }
        if let Some(breakdown) = self.memory {
            memory::write_section(html, breakdown)?;
        }
        if let Some(svg) = self.flamegraph {
            writeln!(html, r#"<section id="flamegraph" aria-label="Flamegraph">{svg}</section>"#)?;
        }
        self.write_tools(html)?;
        writeln!(html, "</main><script>{}</script></body></html>", include_str!("page.js"))
    }

    fn write_figures(&self, html: &mut String) -> fmt::Result {
        let pressure = self.memory.map(|memory| memory.pressure);
        let leaks = self.leaks.ok();
        let heap = self.memory.map(|memory| memory.allocated).or_else(|| Some(leaks?.history.last()?.heap));
        let used = pressure.map(|pressure| match pressure.limit {
            Some(limit) => {
                let share = 100.0 * pressure.used as f64 / limit as f64;
                (format!("Used, {share:.0}% of the limit"), format_bytes(pressure.used))
            }
            None => ("RSS, with no limit set".to_owned(), format_bytes(pressure.used)),
        });
        let figures = [
            used,
            heap.map(|heap| ("Heap".to_owned(), format_bytes(heap))),
            leaks
                .and_then(|leaks| leaks.suspects.first())
                .map(|first| ("Top suspect".to_owned(), first.format_rate())),
            leaks
                .and_then(LeakReport::format_time_to_limit)
                .map(|left| ("Time to the limit".to_owned(), left)),
        ];
        write!(html, r#"<dl class="figures">"#)?;
        for (name, value) in figures.into_iter().flatten() {
            write!(html, "<div><dt>{name}</dt><dd>{value}</dd></div>")?;
        }
        writeln!(html, "</dl>")
    }

    fn write_warnings(&self, html: &mut String) -> fmt::Result {
        let notes = self.leaks.map_or(&[][..], |leaks| &leaks.notes);
        if self.warnings.is_empty() && notes.is_empty() {
            return Ok(());
        }
        writeln!(html, r#"<section id="warnings"><h2>Warnings</h2><ul>"#)?;
        for Warning { cause, fix } in &self.warnings {
            writeln!(html, r#"<li>{} <span class="quiet">{}</span></li>"#, Escaped(cause), Escaped(fix))?;
        }
        notes.iter().try_for_each(|note| writeln!(html, "<li>{}</li>", Escaped(note)))?;
        writeln!(html, "</ul></section>")
    }

    fn write_tools(&self, html: &mut String) -> fmt::Result {
        if self.live.as_ref().is_some_and(|live| live.can_track) {
            html.push_str(include_str!("tracking.html"));
        }
        writeln!(html, r#"<section id="links">"#)?;
        let routes = self.live.as_ref().map(|live| ("Routes", &live.routes));
        for (heading, links) in [("Downloads", &self.downloads)].into_iter().chain(routes) {
            write!(html, r#"<h2>{heading}</h2><ul class="links">"#)?;
            links.iter().try_for_each(|link| write!(html, "<li>{link}</li>"))?;
            writeln!(html, "</ul>")?;
        }
        writeln!(html, "</section>")
    }
}

fn write_saved(html: &mut String, saved: &[SavedProfile]) -> fmt::Result {
    if saved.is_empty() {
        return Ok(());
    }
    writeln!(html, r#"<section id="saved"><h2>Saved near the limit</h2><ul class="saved">"#)?;
    for SavedProfile { percent, time, is_from_this_life, graph, file } in saved {
        let life = if *is_from_this_life { "this life" } else { "<b>an earlier life</b>" };
        writeln!(
            html,
            "<li><time>{time}</time><span>{percent}% of the limit</span><span>{life}</span>{graph}{file}</li>"
        )?;
    }
    writeln!(html, "</ul></section>")
}

impl Warning {
    pub(crate) fn missing(part: &str, why: &Error) -> Self {
        Self { cause: format!("This page has no {part}:"), fix: why.to_string() }
    }
}

impl Link {
    pub(crate) fn open(text: &str, url: &str) -> Self {
        Self { text: text.to_owned(), url: url.to_owned(), file_name: None }
    }

    pub(crate) fn download(text: &str, url: &str, file_name: &str) -> Self {
        Self { file_name: Some(file_name.to_owned()), ..Self::open(text, url) }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"<a href="{}""#, Escaped(&self.url))?;
        if let Some(name) = &self.file_name {
            write!(f, r#" download="{}""#, Escaped(name))?;
        }
        write!(f, ">{}</a>", Escaped(&self.text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::history::History;
    use crate::analysis::leaks::{self, Terms, Unit};
    use crate::profile::Profile;

    #[test]
    fn markup_in_names_stays_text_however_long_the_history() {
        let hostile = "\"><img src=x>";
        let mut history = History::default();
        for step in 0..8 {
            let leaks =
                leaks::judge(&history, Terms { unit: Unit::Dumps, min_span: 0.0, spacing: 1.0 }, None);
            let html = render(&Page {
                subject: hostile,
                time: Utc::of(std::time::UNIX_EPOCH),
                leaks: Ok(&leaks),
                memory: None,
                flamegraph: None,
                warnings: vec![Warning { cause: hostile.to_owned(), fix: hostile.to_owned() }],
                downloads: vec![Link::download(hostile, hostile, hostile)],
                live: Some(Live { routes: Vec::new(), can_track: false, saved: Vec::new() }),
            });
            assert!(!html.contains("<img") && !html.contains("NaN"), "{html}");
            assert_eq!(html.contains(r#"id="suspects""#), step >= 5);
            history.record(step as f64, &Profile::of_stacks(&[(hostile, step << 24)]), None);
        }
    }
}
