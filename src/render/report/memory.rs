//! The breakdown of RSS and of the cgroup's usage.

use std::fmt::{self, Write};

use crate::analysis::breakdown::{Breakdown, Part};
use crate::render::Escaped;
use crate::units::format_bytes;

pub(super) fn write_section(html: &mut String, breakdown: &Breakdown) -> fmt::Result {
    writeln!(
        html,
        r#"<section id="memory"><h2>Where the memory is</h2><p>{}</p>"#,
        Escaped(&breakdown.summary)
    )?;
    write!(html, r#"<div class="accounts"><div>"#)?;
    write_account(html, "RSS", breakdown.rss, &breakdown.parts.list())?;
    for (label, bytes) in
        [("Allocated but never touched", breakdown.untouched), ("Swapped out", breakdown.swapped)]
    {
        if bytes > 0 {
            write!(html, r#"<p class="quiet">{label}, so not in RSS: {}</p>"#, format_bytes(bytes))?;
        }
    }
    write!(html, "</div>")?;
    if let Some(cgroup) = &breakdown.cgroup {
        let limit =
            cgroup.limit.map_or("no limit".to_owned(), |limit| format!("limit {}", format_bytes(limit)));
        write!(html, "<div>")?;
        write_account(
            html,
            &format!("The cgroup (v{}), {limit}", cgroup.version),
            cgroup.usage,
            &cgroup.parts.list(),
        )?;
        write!(html, "</div>")?;
    }
    writeln!(html, "</div></section>")
}

fn write_account(html: &mut String, name: &str, total: u64, parts: &[Part]) -> fmt::Result {
    let share = |part: &Part| 100.0 * part.bytes as f64 / total.max(1) as f64;
    let parts = parts.iter().filter(|part| part.bytes > 0);
    write!(
        html,
        r#"<h3>{name} <span>{}</span></h3><div class="bar" aria-hidden="true">"#,
        format_bytes(total)
    )?;
    for part in parts.clone() {
        write!(
            html,
            r#"<i class="{}" style="width:{:.2}%" title="{}"></i>"#,
            part.key,
            share(part),
            part.label
        )?;
    }
    write!(html, "</div><table>")?;
    for part in parts {
        let (Part { key, label, .. }, bytes) = (part, format_bytes(part.bytes));
        write!(
            html,
            r#"<tr><th scope="row"><i class="{key}"></i>{label}</th><td>{bytes}</td><td>{:.0}%</td></tr>"#,
            share(part)
        )?;
    }
    write!(html, "</table>")
}
