//! The verdict as gauges, and the alert rules of `k8s/components/alerts` in Prometheus's own tools.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command};

use heaplens::Config;
use serde_json::{Value, json};

use crate::common::{Demo, gauge, get, in_own_process, output_of, post, wait_for, wait_for_snapshots};
use crate::serve;
use crate::testbed::{Testbed, line_of};

/// The rule file, made as the manual says.
fn rules() -> String {
    let manifest = include_str!("../../k8s/components/alerts/prometheusrule.yaml");
    manifest.split_once("\nspec:\n").unwrap().1.to_owned()
}

fn verdicts(address: SocketAddr) -> [usize; 3] {
    ["leak", "none", "too-early"]
        .map(|it| gauge(address, &format!("heaplens_leak_verdict{{verdict=\"{it}\"}}")))
}

#[test]
fn the_gauges_say_when_nothing_is_known_or_profiled() {
    in_own_process(&[], || {
        let address = serve(Config::new());
        wait_for_snapshots(address, 1);
        assert_eq!((verdicts(address), gauge(address, "heaplens_profiling_ok")), ([0, 0, 1], 1));
        assert!(!get(address, "/metrics").text().contains("heaplens_seconds_to_limit"));
        post(address, "/sampling/stop").ok();
        assert_eq!(gauge(address, "heaplens_profiling_ok"), 0);

        let unprofiled = Demo::start(&[], &[("_RJEM_MALLOC_CONF", "prof:false")]);
        assert_eq!(gauge(unprofiled.address, "heaplens_profiling_ok"), 0);
        let without_history = Demo::start(&[], &[("HEAPLENS_SNAPSHOT_INTERVAL", "off")]);
        assert!(!get(without_history.address, "/metrics").text().contains("heaplens_leak_verdict"));
    });
}

#[test]
#[ignore = "needs promtool"]
fn the_rules_fire_for_leaks_and_not_for_a_warm_up() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("rules.yaml"), rules()).unwrap();
    fs::write(dir.path().join("tests.yaml"), include_str!("alerts.yaml")).unwrap();
    for arguments in [["check", "rules", "rules.yaml"], ["test", "rules", "tests.yaml"]] {
        let report = output_of(Command::new("promtool").args(arguments).current_dir(&dir));
        assert!(report.contains("SUCCESS"), "{report}");
    }
}

/// Dropping it ends the process.
struct Prometheus(Child);

impl Prometheus {
    /// Gives its address once it is ready.
    fn start(dir: &Path, rules: &str, target: SocketAddr) -> (Self, SocketAddr) {
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "heaplens", "static_configs": [{"targets": [target.to_string()]}]}],
        });
        fs::write(dir.join("rules.yaml"), rules).unwrap();
        fs::write(dir.join("config.yaml"), config.to_string()).unwrap();
        let process = Command::new("prometheus")
            .args([
                "--config.file=config.yaml",
                "--storage.tsdb.path=data",
                "--web.listen-address=127.0.0.1:0",
            ])
            .current_dir(dir)
            .stderr(File::create(dir.join("log")).unwrap())
            .spawn();
        let prometheus = Self(process.unwrap());
        let address = wait_for("Prometheus", || {
            let log =
                fs::read_to_string(dir.join("log")).ok().filter(|log| log.contains("Server is ready"))?;
            log.split_once("msg=\"Listening on\" address=")?.1.split_whitespace().next()?.parse().ok()
        });
        (prometheus, address)
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs Prometheus, and a release build of the test bed"]
fn prometheus_alerts_on_the_line_of_a_leak_in_the_test_bed() {
    // Only the waits are shortened.
    let rules =
        rules().replace("for: 45m", "for: 3s").replace("for: 5m", "for: 1s").replace("< 2100", "< 20");
    let (testbed, dir) = (Testbed::under_limit("cycle", "1GiB"), tempfile::tempdir().unwrap());
    let (_prometheus, address) = Prometheus::start(dir.path(), &rules, testbed.address);
    let firing = |name: &str| -> Vec<Value> {
        let url = format!("http://{address}/api/v1/alerts");
        let answer = output_of(Command::new("curl").args(["--silent", "--fail", "--noproxy", "*", &url]));
        let alerts = serde_json::from_str::<Value>(&answer).unwrap()["data"]["alerts"].take();
        let is_wanted = |alert: &&Value| alert["state"] == "firing" && alert["labels"]["alertname"] == name;
        alerts.as_array().unwrap().iter().filter(is_wanted).cloned().collect()
    };
    let line = line_of("cart.rs", "let tiers");
    for (name, annotation) in [("HeaplensLeak", "summary"), ("HeaplensLimitSoon", "description")] {
        let alerts = wait_for(name, || Some(firing(name)).filter(|alerts| !alerts.is_empty()));
        let names_it = |alert: &Value| alert["annotations"][annotation].as_str().unwrap().contains(&line);
        assert!(alerts.iter().any(names_it), "{alerts:#?}");
    }
    assert!(firing("HeaplensNearLimit").is_empty());
}
