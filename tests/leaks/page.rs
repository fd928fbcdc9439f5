//! Chromium drives the page. `HEAPLENS_SCREENSHOTS=DIR` keeps what it saw.

use std::path::Path;
use std::process::Command;

use crate::common::output_of;
use crate::dump_dir::crash_demo;
use crate::heaplens;
use crate::live::demo_with_history;
use crate::testbed::Testbed;

const HOSTILE: &str = "shop::keep</script><img/src=x>\"'&amp";

fn write_report_of_dumps(dir: &Path) {
    let dumps = tempfile::tempdir().unwrap();
    for nth in 1..=6 {
        let stacks =
            format!("shop::run;{HOSTILE} {}\nshop::run;shop::cache {}\n", (10 * nth) << 20, (52 - nth) << 20);
        std::fs::write(dumps.path().join(format!("heap-{nth}.folded")), stacks).unwrap();
    }
    let report = dir.join("dumps.html");
    let written = heaplens(&["leaks", dumps.path().to_str().unwrap(), "-o", report.to_str().unwrap()]);
    assert_eq!(written.code, 0, "{}", written.stderr);
}

#[test]
#[ignore = "needs chromium, chromium-driver, python3-selenium and a release build of the test bed"]
fn the_page_works_live_behind_a_prefix_and_as_a_file() {
    let testbed = Testbed::leaking();
    let dir = tempfile::tempdir().unwrap();
    crash_demo(dir.path());
    let demo = demo_with_history(&[
        ("HEAPLENS_DUMP_DIR", dir.path().to_str().unwrap()),
        ("HEAPLENS_MEMORY_LIMIT", "512Mi"),
    ]);
    let report = dir.path().join("report.html");
    let written = heaplens(&["leaks", &demo.url, "-o", report.to_str().unwrap()]);
    assert_eq!(written.code, 0, "{}", written.stderr);
    write_report_of_dumps(dir.path());
    crate::peak::save_a_spike(dir.path());

    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/leaks/page.py");
    output_of(
        Command::new("/usr/bin/python3")
            .arg(script)
            .env("SERVICE_URL", &demo.url)
            .env("REPORT_FILE", report)
            .env("HOSTILE_NAME", HOSTILE)
            .env("TESTBED_URL", &testbed.url),
    );
}
