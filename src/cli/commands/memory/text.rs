//! The breakdown as tables.

use super::mapping_parts::OutsideBreakdown;
use crate::analysis::breakdown::{
    Breakdown, CgroupBreakdown, Part, Pressure, SizeClass, WithinParts, beside_rss,
};
use crate::cli::output::table::{Align, Printable, Table, Tone};
use crate::profile::{short_name, short_path};
use crate::units::format_bytes;

/// Blocks of lines, with an empty line between them.
struct Text {
    blocks: Vec<String>,
    colour: bool,
}

pub(super) fn of_service(memory: &Breakdown, colour: bool) -> String {
    let mut text = Text::new(&memory.summary, memory.pressure, colour);
    text.parts("RSS", memory.rss, &memory.parts.list(), memory.within_parts, memory.largest_gap.as_deref());
    text.figures(memory.beside_rss());
    text.size_classes(&memory.size_classes);
    text.finish(memory.cgroup, memory.largest_gap.as_deref(), &memory.notes)
}

pub(super) fn of_process(memory: &OutsideBreakdown, colour: bool) -> String {
    let mut text = Text::new(&memory.summary, memory.pressure, colour);
    text.parts("RSS", memory.rss, &memory.parts.list(), WithinParts::default(), None);
    text.figures(beside_rss(memory.rss, 0, memory.swapped, memory.peak_rss));
    text.finish(memory.cgroup, None, &memory.notes)
}

fn percent(bytes: u64, total: u64) -> String {
    format!("{:.0}%", 100.0 * bytes as f64 / total.max(1) as f64)
}

impl Text {
    fn new(summary: &str, Pressure { used, limit }: Pressure, colour: bool) -> Self {
        let limit = limit.map_or(String::new(), |limit| {
            format!(
                "{} counts against a limit of {}: {}.\n",
                format_bytes(used),
                format_bytes(limit),
                percent(used, limit)
            )
        });
        Self { blocks: vec![format!("{}\n", Printable(summary)), limit], colour }
    }

    /// Empty parts are left out.
    fn parts(&mut self, heading: &str, total: u64, parts: &[Part], within: WithinParts, gap: Option<&str>) {
        let mut table = Table::without_headings(&[Align::Left, Align::Right, Align::Right, Align::Left]);
        table.row(Tone::Strong, [heading, &format_bytes(total)]);
        for part in parts.iter().filter(|part| part.bytes > 0) {
            let (tone, mark) =
                if gap == Some(part.key) { (Tone::Caution, "<- the largest gap") } else { (Tone::Plain, "") };
            table.row(
                tone,
                [&format!("  {}", part.label), &format_bytes(part.bytes), &percent(part.bytes, total), mark],
            );
            for inner in within.of(part) {
                table.row(Tone::Quiet, [format!("    {}", inner.label), format_bytes(inner.bytes)]);
            }
        }
        self.blocks.push(table.render(self.colour));
    }

    fn figures(&mut self, figures: impl Iterator<Item = (&'static str, u64)>) {
        self.blocks
            .push(figures.map(|(label, bytes)| format!("{label}: {}\n", format_bytes(bytes))).collect());
    }

    fn size_classes(&mut self, classes: &[SizeClass]) {
        let [numbers, words] =
            [(["SIZE CLASS", "FREE", "IN USE"], Align::Right), (["FUNCTION", "", "LOCATION"], Align::Left)]
                .map(|(headings, align)| headings.map(|heading| (heading, align)));
        let mut table = Table::new(&[numbers, words].concat());
        for class in classes {
            let mut numbers = [format_bytes(class.size), format_bytes(class.free), class.share_in_use()];
            let sites = class.sites.iter().map(|site| {
                let location = site.location.as_deref().map_or("", short_path);
                [short_name(&site.function).into_owned(), site.amounts(), location.to_owned()]
            });
            for site in sites.chain(class.sites.is_empty().then(Default::default)) {
                table.row(Tone::Plain, std::mem::take(&mut numbers).into_iter().chain(site));
            }
        }
        self.blocks.extend((!classes.is_empty()).then(|| table.render(self.colour)));
    }

    fn finish(mut self, cgroup: Option<CgroupBreakdown>, gap: Option<&str>, notes: &[String]) -> String {
        if let Some(cgroup) = cgroup {
            self.parts(&cgroup.heading(), cgroup.usage, &cgroup.parts.list(), WithinParts::default(), gap);
        }
        self.blocks.push(notes.iter().map(|note| format!("{}\n", Printable(note))).collect());
        self.blocks.retain(|block| !block.is_empty());
        self.blocks.join("\n")
    }
}
