//! `kopsc check --witness`, and the scenarios that `kopsc run` takes.

mod scenario;
mod search;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/cases");

struct Folder(TempDir);

struct Output {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Folder {
    /// Holds `prog.c`, which starts with the declarations of the cases in one line.
    fn new(source: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::copy(format!("{CASES}/case.h"), folder.0.path().join("case.h")).unwrap();
        folder.write("prog.c", &format!("#include \"case.h\"\n{source}"));
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    /// Runs a line as a user would who has kopsc on the path.
    fn shell(&self, line: &str) -> Output {
        let binaries = Path::new(env!("CARGO_BIN_EXE_kopsc")).parent().unwrap();
        let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("sh");
        let output =
            command.args(["-c", line]).env("PATH", path).current_dir(&self.0).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Output { status: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    fn json(&self, line: &str, status: i32) -> Value {
        let output = self.shell(&format!("{line} --format json"));
        assert_eq!(output.status, status, "{line}: {}{}", output.stdout, output.stderr);
        serde_json::from_str(&output.stdout).unwrap()
    }
}
