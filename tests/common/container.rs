//! A program in a container, where the kernel kills at the limit.

use std::ffi::OsStr;
use std::process::{self, Command};

use super::output_of;

/// An image and a container of one name. Dropping it removes both.
pub struct Container(pub String);

impl Container {
    /// The image holds only the libraries that `program` needs.
    pub fn with_libraries_of(name: &str, program: &OsStr) -> Self {
        let container = Self(format!("heaplens-{name}-{}", process::id()));
        let import = r#"tar -chP $(ldd "$1" | grep -o '/[^ ]*') | docker import - "$0""#;
        output_of(Command::new("sh").args(["-c", import, &container.0]).arg(program));
        container
    }

    /// The command that runs `child` with a memory limit. Its program keeps its path.
    pub fn command(&self, child: &Command, limit: u64, options: &[&str]) -> Command {
        let mut docker = Command::new("docker");
        docker.args(["run", "--interactive", "--name", &self.0, "--cap-drop=ALL"]).args(options);
        docker.args([format!("--memory={limit}"), format!("--memory-swap={limit}")]);
        docker.arg(format!("--volume={0}:{0}:ro", child.get_program().display()));
        for (name, value) in child.get_envs() {
            docker.arg(format!("--env={}={}", name.display(), value.unwrap().display()));
        }
        docker.arg(&self.0).arg(child.get_program()).args(child.get_args());
        docker
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        for kind in ["container", "image"] {
            let _ = Command::new("docker").args([kind, "rm", "--force", &self.0]).output();
        }
    }
}
