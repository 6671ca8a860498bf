//! Runs the real `bowyer` binary in a temporary folder.

use std::process::{Command, Output, Stdio};

use crate::scratch::Scratch;

pub const DIAMONDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/diamonds.parquet");

/// The command with `--format csv` and an empty environment, so that no real credentials reach it.
pub fn bowyer(scratch: &Scratch, statements: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bowyer"));
    command.env_clear().current_dir(scratch.path("")).args(["--format", "csv"]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    for statement in statements {
        command.args(["-c", statement]);
    }
    command
}

pub trait Outcome {
    /// Checks that the command succeeds, and gives its stdout.
    fn succeeds(&mut self) -> String;

    /// Checks that the command fails with `expected` in its stderr, and gives its stdout.
    fn fails(&mut self, expected: &str) -> String;
}

impl Outcome for Command {
    fn succeeds(&mut self) -> String {
        let Output { status, stdout, stderr } = self.output().unwrap();
        assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    fn fails(&mut self, expected: &str) -> String {
        let Output { status, stdout, stderr } = self.output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr);
        assert!(matches!(status.code(), Some(1 | 2)) && stderr.contains(expected), "{status}: {stderr}");
        String::from_utf8(stdout).unwrap()
    }
}

#[cfg(unix)]
pub fn signal(child: &std::process::Child, name: &str) {
    let kill = Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status();
    assert!(kill.unwrap().success());
}
