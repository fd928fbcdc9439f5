//! Builds the C program in `programs/`, and takes its dump.

use crate::desk::Desk;

pub const BUILD_ID: &str = "00112233445566778899aabbccddeeff00112233";
pub const CC: &str = "cc -g -O1 -fno-optimize-sibling-calls";
/// Puts the code at another address than its offset in the file, as lld does.
pub const SHIFTED: &str = "-Wl,--section-start=.text=0x450000";
const SHOP: &str = include_str!("programs/shop.c");

impl Desk {
    pub fn with_sources() -> Self {
        Self::with(&[("shop.c", SHOP), ("cache.c", include_str!("programs/cache.c"))])
    }

    /// Has `bin/shop` and its `dump`.
    pub fn with_shop(flags: &str) -> Self {
        let desk = Self::with_sources();
        desk.output(&format!(
            "mkdir bin; {CC} -Wl,--build-id=0x{BUILD_ID} shop.c cache.c {flags} -o bin/shop"
        ));
        desk.output("bin/shop >dump");
        desk
    }

    /// The same, and the dump states the program's build ID, as `/hprof` does.
    pub fn with_identified_shop() -> Self {
        let desk = Self::with_shop("");
        let dump = desk.read("dump");
        let code = dump.lines().find(|line| line.contains(" r-xp ") && line.ends_with("/shop")).unwrap();
        desk.write("dump", format!("{dump}# build-id {} {BUILD_ID}\n", code.split('-').next().unwrap()));
        desk
    }

    pub fn build_another_shop(&self, path: &str) {
        self.output(&format!("{CC} -Wl,--build-id -DSECOND_BUILD shop.c cache.c -o {path}"));
    }

    /// `heaplens top dump` has every name and line right, and no doubt of them.
    #[track_caller]
    pub fn assert_named(&self, prefix: &str, flags: &str) {
        let report = self.json(&format!("{prefix} heaplens top dump {flags}"));
        let sites = report["sites"].as_array().unwrap().iter();
        let rows: Vec<String> = sites.map(|site| format!("{} {}", site["function"], site["bytes"])).collect();
        assert_eq!(rows, [r#""add_row" 1000"#, r#""open_session" 300"#, r#""fill_cache" 50"#], "{report:#}");
        let line = SHOP.lines().position(|line| line.contains("the row's line")).unwrap() + 1;
        assert!(
            report["sites"][0]["location"].as_str().unwrap().ends_with(&format!("shop.c:{line}")),
            "{report:#}"
        );
        assert!(!report["notes"].to_string().contains("shop"), "{report:#}");
    }
}
