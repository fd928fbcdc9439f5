//! What the fuzz targets do with their bytes. The readers are private to heaplens, so their source is
//! compiled in here, which also spares building jemalloc.

#![allow(dead_code, unused_imports, reason = "only the readers' part of these modules is used")]

#[path = "../../src/analysis/mod.rs"]
mod analysis;
#[path = "../../src/calendar.rs"]
mod calendar;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/finding.rs"]
mod finding;
#[path = "../../src/format/mod.rs"]
mod format;
#[path = "../../src/cli/input/formats/mod.rs"]
mod formats;
#[path = "../../src/profile/mod.rs"]
mod profile;
#[path = "../../src/render/mod.rs"]
mod render;
#[path = "../../src/scan/mod.rs"]
mod scan;
#[path = "../../src/symbols/mod.rs"]
mod symbols;
#[path = "../../src/units.rs"]
mod units;

#[path = "../../src/cli"]
mod cli {
    pub(crate) mod commands {
        pub(crate) mod leaks {
            pub(crate) mod text;
        }
    }
    pub(crate) mod output {
        pub(crate) mod holder_text;
        pub(crate) mod table;
    }
    pub(crate) mod remote {
        mod facts;
        mod family;
        // What it calls is private to this folder.
        #[path = "../../../fuzz/src/journal.rs"]
        pub(crate) mod journal;
        mod stat;
    }
}

#[path = "../../src/target"]
mod target {
    pub(crate) mod procfs {
        mod stat;
        mod text;

        pub(crate) use self::stat::StatLine;
    }

    pub(crate) mod records {
        pub(crate) mod cpu_tally;
        pub(crate) mod ledger_view;
        mod site_reader;
    }

    /// The real one is in a file that needs all of `target/`.
    #[derive(Clone, Copy, PartialEq)]
    pub(crate) enum Scope {
        Live,
        Whole,
    }
}

mod elf;
mod heap;
mod profiles;
mod verdict;

pub use self::cli::remote::journal::journal;
pub use self::elf::elf;
pub use self::heap::heap;
pub use self::profiles::{folded, heap_v2, jeprof_raw, pprof, saved};
pub use self::verdict::verdict;
