//! The suspects, and the sites that grew and levelled off.

use std::fmt::{self, Write};

use super::{Link, chart};
use crate::analysis::leaks::{Grower, LeakReport};
use crate::render::Escaped;
use crate::units::format_bytes;

pub(super) fn write_sections(html: &mut String, report: &LeakReport, is_live: bool) -> fmt::Result {
    if !report.suspects.is_empty() {
        write_head(html, "suspects", "Suspects", ["Rate", "Growing for"])?;
        for suspect in &report.suspects {
            let since = format!("flamegraph?since={}s", suspect.growing_for.ceil());
            let link = is_live.then(|| Link::open("Flamegraph of the growth in that time", &since));
            let cells = [suspect.format_rate(), report.unit.format(suspect.growing_for)];
            write_row(html, report, &suspect.site, "suspect", link, cells)?;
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
                "heap",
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
    class: &str,
    link: Option<Link>,
    [first, second]: [String; 2],
) -> fmt::Result {
    write!(
        html,
        r#"<tr><td><details><summary><code>{}</code> <span class="location">"#,
        Escaped(&site.function)
    )?;
    write!(html, "{}", Escaped(site.location.as_deref().unwrap_or_default()))?;
    if let Some(span) = &site.span {
        write!(html, r#" <span class="tag">span {}</span>"#, Escaped(span))?;
    }
    write!(html, r#"</span></summary><ol class="stack">"#)?;
    for frame in &site.stack {
        let tag = if *frame == site.function { "b" } else { "span" };
        write!(html, "<li><{tag}>{}</{tag}></li>", Escaped(frame))?;
    }
    write!(html, "</ol>{}</details></td><td>", link.map(|link| link.to_string()).unwrap_or_default())?;
    chart::write_sparkline(html, report, &site.series, class)?;
    let (bytes, growth) = (format_bytes(site.bytes), format_bytes(site.growth));
    writeln!(html, "</td><td>{bytes}</td><td>+{growth}</td><td>{first}</td><td>{second}</td></tr>")
}
