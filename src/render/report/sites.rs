//! The suspects, and the sites that grew and levelled off.

use std::fmt::{self, Write};

use super::{Link, chart};
use crate::analysis::leaks::{Grower, LeakReport};
use crate::profile::trace::{TraceFrame, TraceRow, trace_rows};
use crate::profile::{short_name, short_path};
use crate::render::Escaped;
use crate::units::format_bytes;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Row {
    /// Its stack is open from the start.
    TopSuspect,
    Suspect,
    Plateau,
}

pub(super) fn write_sections(html: &mut String, report: &LeakReport, is_live: bool) -> fmt::Result {
    if !report.suspects.is_empty() {
        write_head(html, "suspects", "Suspects", ["Rate", "Growing for"])?;
        for (rank, suspect) in report.suspects.iter().enumerate() {
            let since = format!("flamegraph?since={}s", suspect.growing_for.ceil());
            let link = is_live.then(|| Link::open("Flamegraph of the growth in that time", &since));
            let cells = [suspect.format_rate(), report.unit.format(suspect.growing_for)];
            write_row(
                html,
                report,
                &suspect.site,
                if rank == 0 { Row::TopSuspect } else { Row::Suspect },
                link,
                cells,
            )?;
        }
        writeln!(html, "</tbody></table></section>")?;
    }
    if !report.levelled_off.is_empty() {
        write_head(html, "levelled-off", "Grew, then levelled off", ["", "Flat for"])?;
        for plateau in &report.levelled_off {
            write_row(
                html,
                report,
                &plateau.site,
                Row::Plateau,
                None,
                [String::new(), report.unit.format(plateau.flat_for)],
            )?;
        }
        writeln!(html, "</tbody></table></section>")?;
    }
    Ok(())
}

fn write_head(html: &mut String, id: &str, heading: &str, [first, second]: [&str; 2]) -> fmt::Result {
    writeln!(
        html,
        r#"<section id="{id}"><table class="sites"><thead><tr><th><h2>{heading}</h2></th><td></td><th>Live</th><th>Growth</th><th>{first}</th><th>{second}</th></tr></thead><tbody>"#
    )
}

fn write_row(
    html: &mut String,
    report: &LeakReport,
    site: &Grower,
    row: Row,
    link: Option<Link>,
    [first, second]: [String; 2],
) -> fmt::Result {
    write!(html, "<tr><td><details{}><summary>", if row == Row::TopSuspect { " open" } else { "" })?;
    write_name(html, &site.function)?;
    write!(html, r#" <span class="location">{}"#, Escaped(site.location.as_deref().map_or("", short_path)))?;
    if let Some(span) = &site.span {
        write!(html, r#" <span class="tag">span {}</span>"#, Escaped(span))?;
    }
    write!(html, "</span></summary>")?;
    write_stack(html, &site.trace())?;
    if let Some(caveat) = site.caveat() {
        write!(html, r#"<p class="quiet">{caveat}</p>"#)?;
    }
    write!(html, "{}</details></td><td>", link.map(|link| link.to_string()).unwrap_or_default())?;
    chart::write_sparkline(html, report, &site.series, if row == Row::Plateau { "heap" } else { "suspect" })?;
    let (bytes, growth) = (format_bytes(site.bytes), format_bytes(site.growth));
    writeln!(html, "</td><td>{bytes}</td><td>+{growth}</td><td>{first}</td><td>{second}</td></tr>")
}

fn write_stack(html: &mut String, frames: &[TraceFrame]) -> fmt::Result {
    write!(html, r#"<ul class="stack">"#)?;
    for row in trace_rows(frames) {
        match row {
            TraceRow::Frame(frame) => write_frame(html, frame)?,
            TraceRow::Folded(text, frames) => {
                write!(html, "<li><details><summary>{}</summary><ul>", Escaped(&text))?;
                frames.iter().try_for_each(|frame| write_frame(html, frame))?;
                write!(html, "</ul></details></li>")?;
            }
        }
    }
    write!(html, "</ul>")
}

fn write_frame(html: &mut String, frame: &TraceFrame) -> fmt::Result {
    let class = match frame {
        TraceFrame { blamed: true, .. } => "blamed",
        TraceFrame { own: true, .. } => "own",
        _ => "other",
    };
    write!(html, r#"<li class="{class}">"#)?;
    write_name(html, &frame.function)?;
    write!(html, " <span>{}</span></li>", Escaped(frame.location.as_deref().map_or("", short_path)))
}

/// The whole name is in the tooltip.
fn write_name(html: &mut String, function: &str) -> fmt::Result {
    write!(html, r#"<code title="{}">{}</code>"#, Escaped(function), Escaped(&short_name(function)))
}
