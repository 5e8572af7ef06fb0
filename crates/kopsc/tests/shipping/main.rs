//! kopsc as it is installed, and as part of other people's builds.

mod builds;
mod files;
mod limits;
mod manual;
mod mishaps;
#[path = "../support/project.rs"]
mod project;
mod sandbox;
mod stored;

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::{env, fs};

use project::{KOPSC, Project, Ran, repository};

impl Project {
    /// It has `prog.c` and `prog.o`, which are the firewall, and `kopsc` in `bin`.
    fn with_firewall() -> Self {
        let project = Self::new();
        project.build("prog", &fs::read_to_string(repository("examples/firewall.c")).unwrap());
        fs::create_dir(project.path("bin")).unwrap();
        symlink(KOPSC, project.path("bin/kopsc")).unwrap();
        project
    }

    /// A command whose `PATH` starts with `bin`.
    fn tool(&self, program: &str) -> Command {
        let rest = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([self.path("bin")].into_iter().chain(env::split_paths(&rest)));
        let mut command = self.command(program);
        command.env("PATH", path.unwrap()).env_remove("MAKEFLAGS");
        command
    }

    fn shell(&self, script: &str) -> Ran {
        Ran::of(self.tool("bash").args(["-c", script]))
    }

    fn script(&self, name: &str, text: &str) {
        self.write(name, format!("#!/bin/sh\n{text}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn import(&self, path: &str) {
        Ran::of(self.command("cp").arg("-r").arg(repository(path)).arg(".")).exits(0);
    }
}
