//! A directory to run commands in, and what they gave.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub const HEAPLENS: &str = env!("CARGO_BIN_EXE_heaplens");

pub struct Desk(tempfile::TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(files: &[(&str, &str)]) -> Self {
        let desk = Self::new();
        files.iter().for_each(|(name, content)| desk.write(name, content));
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs a line of bash here, with the `heaplens` under test first in `PATH`.
    pub fn run(&self, line: &str) -> Outcome {
        let path =
            format!("{}:{}", Path::new(HEAPLENS).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.args(["-eo", "pipefail", "-c", line]).current_dir(self.0.path()).env("PATH", path);
        for variable in ["DEBUGINFOD_URLS", "HEAPLENS_TOKEN_FILE", "NO_COLOR"] {
            command.env_remove(variable);
        }
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// The standard output of a line that must succeed.
    #[track_caller]
    pub fn output(&self, line: &str) -> String {
        self.run(line).ok().stdout
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.output(&format!("{line} --json"))).unwrap()
    }
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    /// The standard output of a success without warnings.
    #[track_caller]
    pub fn quiet(self) -> String {
        assert_eq!(self.stderr, "");
        self.ok().stdout
    }

    #[track_caller]
    pub fn warns(self, words: &str) -> String {
        assert!(self.stderr.contains("warning: ") && self.stderr.contains(words), "{words:?} in {self:#?}");
        self.ok().stdout
    }

    #[track_caller]
    pub fn assert_refusal(&self, code: i32, words: &str) {
        assert!(self.code == Some(code) && self.stdout.is_empty(), "{words:?}: {self:#?}");
        assert!(self.stderr.contains(words), "{words:?} in {self:#?}");
    }
}

/// The row of `top` or `diff` whose function ends in `name`.
#[track_caller]
pub fn site<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut sites = report["sites"].as_array().unwrap().iter();
    sites
        .find(|site| site["function"].as_str().unwrap().ends_with(name))
        .unwrap_or_else(|| panic!("{name} in {report:#}"))
}

/// The tooltip of each frame, as `name value`, sorted.
pub fn frames_of(svg: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    let titles = document.descendants().filter(|node| node.has_tag_name("title"));
    let mut frames: Vec<String> =
        titles.map(|node| node.text().unwrap().rsplit_once(", ").unwrap().0.replace(" (", " ")).collect();
    frames.sort();
    frames
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A `jeprof --raw` file with one stack for each function: its name, and its sampled objects and bytes.
pub fn named_dump(stacks: &[(&str, u64, u64)]) -> String {
    let (mut names, mut body) = (String::new(), String::new());
    for ((name, objects, bytes), address) in stacks.iter().zip((0x1000..).step_by(16)) {
        names += &format!("{address:#018x} {name}\n");
        body += &format!("@ {address:#x}\n  t*: {objects}: {bytes} [0: 0]\n");
    }
    let (objects, bytes) = stacks.iter().fold((0, 0), |sum, stack| (sum.0 + stack.1, sum.1 + stack.2));
    format!(
        "--- symbol\nbinary=/no/app\n{names}---\n--- heap\nheap_v2/524288\n  t*: {objects}: {bytes} [0: 0]\n{body}\n\
         MAPPED_LIBRARIES:\n1000-2000 r-xp 00000000 fe:00 7 /no/app\n"
    )
}
