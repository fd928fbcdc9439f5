//! The test bed in `tests/testbed`, built as services are: optimized, and so with its handlers inlined.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use object::{Object, ObjectSegment};
use serde_json::Value;

use crate::common::{get, output_of, wait_for, wait_for_snapshots};
use crate::{heaplens, size};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/testbed");
const HEAP_FAULTS: &str = "sessions,channel,tasks,cycle,bytes,labels";

/// Dropping it ends the process.
pub struct Testbed {
    process: Child,
    pub address: SocketAddr,
    pub url: String,
}

fn program() -> &'static Path {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        // Our own target directory, so that release builds of the two share jemalloc and most crates.
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
        output_of(
            Command::new("cargo")
                .args(["build", "--release", "--locked", "--target-dir"])
                .arg(target)
                .current_dir(SOURCES),
        );
        target.join("release/testbed")
    })
}

impl Testbed {
    fn start(program: &Path, faults: &str, options: &str) -> Self {
        Self::spawn(&mut Command::new(program), faults, options)
    }

    fn spawn(command: &mut Command, faults: &str, options: &str) -> Self {
        let mut process = command
            .args(["--fault", faults])
            .envs([("HEAPLENS_SNAPSHOT_INTERVAL", "1s"), ("_RJEM_MALLOC_CONF", options)])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().nth(1).unwrap().unwrap();
        let url = line.strip_prefix("heaplens ").unwrap().to_owned();
        Self { process, address: url.trim_start_matches("http://").parse().unwrap(), url }
    }

    /// Once the cache is full, and the history long enough for any verdict. Sampling is dense, so that some
    /// seconds say what minutes would.
    fn settled(program: &Path, faults: &str) -> Self {
        let testbed = Self::start(program, faults, "lg_prof_sample:15");
        wait_for_snapshots(testbed.address, 26);
        testbed
    }

    /// As [`Testbed::settled`], with a memory limit that kills nothing.
    pub fn under_limit(faults: &str, limit: &str) -> Self {
        let mut command = Command::new(program());
        let testbed = Self::spawn(command.env("HEAPLENS_MEMORY_LIMIT", limit), faults, "lg_prof_sample:15");
        wait_for_snapshots(testbed.address, 26);
        testbed
    }

    pub fn leaking() -> Self {
        Self::settled(program(), HEAP_FAULTS)
    }

    fn verdict(&self) -> Value {
        get(self.address, "/leaks").json()
    }

    fn top(&self, arguments: &[&str]) -> Value {
        heaplens(&[&["top", &self.url, "--json"], arguments].concat()).json()
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// `FILE:LINE` of the line that holds `text`.
pub fn line_of(file: &str, text: &str) -> String {
    let source = std::fs::read_to_string(format!("{SOURCES}/src/{file}")).unwrap();
    format!("src/{file}:{}", source.lines().position(|line| line.contains(text)).unwrap() + 1)
}

#[track_caller]
fn site_at<'a>(sites: &'a Value, place: &str) -> &'a Value {
    let is_there =
        |site: &&Value| site["location"].as_str().is_some_and(|location| location.ends_with(place));
    sites.as_array().unwrap().iter().find(is_there).unwrap_or_else(|| panic!("{place} in {sites:#}"))
}

fn assert_each_leak_has_its_line(testbed: &Testbed) {
    let (suspects, top) = (testbed.verdict()["suspects"].take(), testbed.top(&["--lines"]));
    for place in [
        line_of("model.rs", "#[derive(Deserialize"),
        line_of("watch.rs", "spawn_named(\"watch\""),
        line_of("cart.rs", "let tiers"),
        line_of("metrics.rs", "or_insert_with"),
    ] {
        let suspect = site_at(&suspects, &place);
        assert!(size(&site_at(&top["sites"], &place)["bytes"]) > 2.0, "{top:#}");
        let frames = suspect["frames"].as_array().unwrap();
        let blamed: Vec<&Value> = frames.iter().filter(|frame| frame["blamed"] == true).collect();
        assert!(matches!(blamed[..], [frame] if frame["location"] == suspect["location"]), "{suspect:#}");
        // The middleware is the user's too, and nothing else in the stack is.
        let own = frames
            .iter()
            .filter(|frame| frame["own"] == true)
            .map(|frame| frame["location"].as_str().unwrap());
        assert!(own.clone().all(|place| place.starts_with(SOURCES)) && own.count() >= 2, "{suspect:#}");
    }
    let is_hypers =
        |suspect: &Value| suspect["function"].as_str().unwrap().starts_with("hyper::proto::h1::io::");
    assert!(suspects.as_array().unwrap().iter().any(is_hypers), "{suspects:#}");
    assert!(!suspects.to_string().contains("_rjem_") && !suspects.to_string().contains("__rust_alloc"));
}

#[test]
#[ignore = "needs a release build of the test bed"]
fn each_leak_is_blamed_on_its_line_in_words_that_can_be_used() {
    let testbed = Testbed::leaking();
    assert_each_leak_has_its_line(&testbed);

    let text = heaplens(&["leaks", &testbed.url]).stdout;
    let (headline, stack) = (text.lines().next().unwrap(), text.split_once("innermost first:\n").unwrap().1);
    assert!(headline.chars().count() <= 100 && headline.ends_with(" at model.rs:7."), "{text}");
    let rows: Vec<&str> = stack.lines().take_while(|row| !row.is_empty()).collect();
    assert!(
        rows.len() < 16 && ["model.rs:7", "metrics.rs:", "app.rs:"].iter().all(|it| stack.contains(it)),
        "{text}"
    );

    let table = heaplens(&["top", &testbed.url, "-n", "5"]).stdout;
    let column = table.lines().nth(2).unwrap().find("FUNCTION").unwrap();
    for row in table.lines().skip(3).take(5) {
        let rest: String = row.chars().skip(column).collect();
        let name = rest.split("  ").next().unwrap();
        assert!(size(&testbed.top(&["--focus", name])["total"]) > 2.0, "{name}");
    }

    let skipped = heaplens(&["leaks", &testbed.url, "--json", "--skip", "^metrics::\\{closure"]).json();
    assert!(
        !skipped["suspects"].as_array().unwrap().iter().any(|it| it["function"] == "metrics::{closure#0}")
    );
    site_at(&skipped["suspects"], &line_of("metrics.rs", "or_insert_with"));
}

#[test]
#[ignore = "needs a release build of the test bed"]
fn the_same_holds_with_the_paths_of_nixpkgs() {
    let dir = tempfile::tempdir().unwrap();
    let mut bytes = std::fs::read(program()).unwrap();
    let starts: Vec<usize> = memchr::memmem::find_iter(&bytes, "/rustc/").collect();
    let (nixpkgs, mut replaced) = (format!("{:/<47}", "/build/rustc-1.95.0-src"), 0);
    for start in starts {
        if bytes[start + 7..start + 47].iter().all(u8::is_ascii_hexdigit) {
            bytes[start..start + 47].copy_from_slice(nixpkgs.as_bytes());
            replaced += 1;
        }
    }
    assert!(replaced > 100);
    let (draft, copy) = (dir.path().join("draft"), dir.path().join("testbed"));
    std::fs::write(&draft, bytes).unwrap();
    // A file that this process has written may still be open in a child that another test is starting.
    output_of(Command::new("install").args([&draft, &copy]));
    assert_each_leak_has_its_line(&Testbed::settled(&copy, HEAP_FAULTS));
}

#[test]
#[ignore = "needs a release build of the test bed, and objcopy"]
fn without_line_tables_only_its_own_crate_is_the_users() {
    let dir = tempfile::tempdir().unwrap();
    let copy = dir.path().join("testbed");
    output_of(Command::new("objcopy").arg("--strip-debug").args([program(), &copy]));
    let testbed = Testbed::settled(&copy, HEAP_FAULTS);
    let report = testbed.verdict();
    let suspects = report["suspects"].as_array().unwrap();
    assert!(suspects.len() >= 3 && report["notes"].to_string().contains("line-tables-only"), "{report:#}");
    assert!(testbed.top(&[])["notes"].to_string().contains("line-tables-only"));
    for frame in suspects.iter().flat_map(|suspect| suspect["frames"].as_array().unwrap()) {
        assert!(
            frame["own"] == false || frame["function"].as_str().unwrap().contains("testbed::"),
            "{frame}"
        );
    }
}

#[test]
#[ignore = "needs a release build of the test bed, and binutils"]
fn stripped_its_leak_is_found_beside_the_cache_and_not_in_jemalloc() {
    let dir = tempfile::tempdir().unwrap();
    let (copy, dump) = (dir.path().join("testbed"), dir.path().join("dump"));
    output_of(Command::new("strip").arg("-o").args([&copy, program()]));
    let testbed = Testbed::settled(&copy, "cycle");
    let report = testbed.verdict();
    assert!(
        report["verdict"] == "leak" && report["notes"].to_string().contains("strip = false"),
        "{report:#}"
    );

    std::fs::write(&dump, get(testbed.address, "/hprof").ok().body).unwrap();
    let from_dump = heaplens(&["top", dump.to_str().unwrap(), "--json"]).json();
    let symbols = output_of(Command::new("nm").args(["-S", "--defined-only"]).arg(program()));
    let bytes = std::fs::read(program()).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    for sites in [&report["suspects"], &testbed.top(&[])["sites"], &from_dump["sites"]] {
        let name = sites[0]["function"].as_str().unwrap();
        let offset = u64::from_str_radix(name.strip_prefix("testbed+0x").unwrap(), 16).unwrap();
        let segment =
            file.segments().find(|at| offset.wrapping_sub(at.file_range().0) < at.file_range().1).unwrap();
        let address = segment.address() + offset - segment.file_range().0;
        let holds = |line: &&str| {
            let mut numbers = line.split(' ').map(|word| u64::from_str_radix(word, 16).unwrap_or(0));
            address.wrapping_sub(numbers.next().unwrap()) < numbers.next().unwrap()
        };
        let symbol = symbols.lines().find(holds).unwrap();
        assert!(!symbol.contains("_rjem_"), "{name} is {symbol}");
    }
}

#[test]
#[ignore = "needs a release build of the test bed"]
fn the_faults_that_no_live_site_shows_are_named() {
    let testbed = Testbed::start(program(), "native,spike", "");
    wait_for("enough load to have leaked, and a spike", || {
        let memory = get(testbed.address, "/memory").json();
        let has_spiked = size(&memory["peak_rss"]) > 190.0;
        (has_spiked && size(&memory["parts"]["outside_jemalloc"]) > 24.0).then_some(())
    });
    wait_for_snapshots(testbed.address, 26);
    let report = testbed.verdict();
    assert!(report["suspects"][0]["part"] == "outside_jemalloc", "{report:#}");
    let peak = testbed.top(&["--at", "peak", "--lines"]);
    assert!(peak["sites"][0]["location"].as_str().unwrap().contains("reports.rs:"), "{peak:#}");
}

#[test]
#[ignore = "needs a release build of the test bed"]
fn the_site_that_pins_pages_is_named() {
    // The survivors of the first rebuild are 600 kB, which at this interval is 18 samples.
    let testbed = Testbed::start(program(), "fragmentation", "lg_prof_sample:15");
    let memory = wait_for("enough load to have fragmented the heap", || {
        Some(get(testbed.address, "/memory").json()).filter(|it| size(&it["parts"]["fragmentation"]) > 24.0)
    });
    assert!(memory["size_classes"].to_string().contains("search.rs:"), "{memory:#}");
}

/// Each fault, what allocates its memory, and the file that its path must end in.
const HELD: [(&str, &str, &str); 6] = [
    ("cache", "catalog.rs:", "catalog.rs:"),
    ("sessions", "model.rs:", "session.rs:"),
    ("channel", "model.rs:", "events.rs:"),
    ("tasks", "watch.rs:", "watch.rs:"),
    ("cycle", "cart.rs:", "cart.rs:"),
    ("bytes", "io.rs:", "upload.rs:"),
];

/// At the default sampling interval, once each fault has leaked about 10 MiB.
fn holders_under(faults: &str) -> Value {
    let testbed = Testbed::start(program(), faults, "");
    let enough = 27.0 + 10.0 * faults.split(',').count() as f64;
    let has_leaked =
        || (size(&get(testbed.address, "/memory").json()["parts"]["live_heap"]) > enough).then_some(());
    wait_for("enough load to have leaked", has_leaked);
    heaplens(&["holders", &testbed.url, "--json"]).json()
}

/// Whether the holders over 3 MiB are just these faults, one each, and the cache. That is in a list and in a table, so
/// either may hold it.
fn come_apart(report: &Value, faults: &str) -> bool {
    let is_in = |it: &Value, file: &str| it["location"].as_str().is_some_and(|place| place.contains(file));
    let fault_of = |holder: &Value| {
        let last = holder["path"].as_array().unwrap().iter().rfind(|hop| !hop["location"].is_null());
        let is_its = |&(name, allocated, file): &(&str, &str, &str)| {
            last.is_some_and(|hop| is_in(hop, file))
                && is_in(holder, allocated)
                && (holder["reachable"] == false && holder["cycle"] == true) == (name == "cycle")
        };
        HELD.into_iter().find(is_its).map_or("wrong", |(name, ..)| name)
    };
    let large = report["holders"].as_array().unwrap().iter().filter(|holder| size(&holder["bytes"]) > 3.0);
    let (cache, others): (Vec<_>, Vec<_>) = large.partition(|holder| fault_of(holder) == "cache");
    let mut found = Vec::from_iter(others.into_iter().map(fault_of));
    let mut expected = Vec::from_iter(faults.split(','));
    found.sort_unstable();
    expected.sort_unstable();
    // Of its 23.4 MiB, what is replaced during the scan is not counted. More would be missing if a fault had taken it.
    cache.iter().map(|holder| size(&holder["bytes"])).sum::<f64>() > 18.0 && found == expected
}

/// The aim is 19 runs in 20, so one miss is allowed however few there are. With `HOLDER_RUNS`, each fault also runs alone.
#[test]
#[ignore = "needs a release build of the test bed"]
fn each_fault_leads_to_its_file() {
    const ALL: &str = "sessions,channel,tasks,cycle,bytes";
    const AT_ONCE: usize = 7;
    let asked = std::env::var("HOLDER_RUNS").ok().map(|runs| runs.parse::<usize>().unwrap());
    let runs = asked.unwrap_or(3);
    let mut failures = Vec::new();
    for faults in [ALL].into_iter().chain(ALL.split(',').filter(|_| asked.is_some())) {
        let mut wrong = Vec::new();
        for batch in vec![faults; runs].chunks(AT_ONCE) {
            std::thread::scope(|scope| {
                let threads =
                    Vec::from_iter(batch.iter().map(|faults| scope.spawn(|| holders_under(faults))));
                let reports = threads.into_iter().map(|thread| thread.join().unwrap());
                wrong.extend(reports.filter(|report| !come_apart(report, faults)));
            });
        }
        println!("{faults}: {} of {runs}", runs - wrong.len());
        if wrong.len() > (runs / 20).max(1) {
            failures.push(format!("{faults}: {:#}", wrong[0]));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
