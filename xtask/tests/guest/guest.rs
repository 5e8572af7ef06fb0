//! The files that a guest will get, and how it is started.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{LazyLock, OnceLock};

use kopsc::Arch;
use kopsc_platform::Profile;

use crate::host;
use crate::userland::Userland;

/// From Debian's `libxdp1`.
const FILTERS: &str = "/usr/lib/x86_64-linux-gnu/bpf";

pub static KOPSC: LazyLock<PathBuf> = LazyLock::new(|| host::build_kopsc().unwrap());

/// A test kernel.
pub struct Kernel {
    pub root: PathBuf,
    pub profile: Profile,
    userland: Userland,
    /// Whether kopsc compiles for it without being told to.
    is_default: bool,
}

impl Kernel {
    pub fn get(arch: Arch) -> &'static Self {
        static KERNELS: [OnceLock<Kernel>; 2] = [const { OnceLock::new() }; 2];
        KERNELS[arch as usize].get_or_init(|| {
            let root = host::output(xtask().args(["kernel", "--arch", arch.name()])).unwrap();
            let root = PathBuf::from(root.trim_end());
            let profile = kopsc::kernel::profile(&root).unwrap();
            let default = kopsc::kernel::LazyKernel::default().for_arch(Some(arch)).unwrap();
            let is_default = default.target().unwrap().profile == profile;
            Self { root, profile, userland: Userland::get(arch).unwrap(), is_default }
        })
    }
}

/// A way to start a kernel that changes how it patches modules.
pub struct Mode {
    /// For `cargo xtask vm`.
    pub flags: &'static [&'static str],
    /// A command that fails unless the kernel is in that mode.
    pub proof: &'static str,
}

pub fn xtask() -> Command {
    Command::new(env!("CARGO_BIN_EXE_xtask"))
}

pub fn fixture(path: &str) -> PathBuf {
    host::workspace().join("fixtures/guest").join(path)
}

pub struct Guest {
    folder: tempfile::TempDir,
    pub kernel: &'static Kernel,
    /// For kopsc.
    flags: &'static str,
}

impl Guest {
    pub fn new(arch: Arch, flags: &'static str) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), kernel: Kernel::get(arch), flags }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn tool(&self, name: &str) {
        let source = fixture(&format!("tools/{name}.c"));
        self.kernel.userland.build_tool(&source, &self.path(name)).unwrap();
    }

    /// Adds this very program, as `tests`.
    pub fn own_tests(&self) {
        host::copy_stripped(&std::env::current_exe().unwrap(), &self.path("tests")).unwrap();
    }

    pub fn program(&self, name: &str) {
        self.program_from(&fixture(&format!("programs/{name}.c")), name);
    }

    pub fn program_from(&self, source: &Path, name: &str) {
        self.object(source, name);
        self.compile(name, true);
    }

    /// Makes the module `NAME_LEVEL.ko` for each level, with more flags for kopsc.
    pub fn program_at(&self, source: &Path, name: &str, levels: &[&str], flags: &[&str]) {
        self.object(source, name);
        for level in levels {
            let mut kopsc = Command::new(&*KOPSC);
            kopsc.current_dir(&self.folder).arg(format!("{name}.o")).arg(format!("-{level}"));
            kopsc.args(["-o", &format!("{name}_{level}.ko"), "--kernel"]).arg(&self.kernel.root);
            host::output(kopsc.args(flags)).unwrap();
        }
    }

    pub fn object(&self, source: &Path, name: &str) {
        let mut clang = Command::new(host::program("clang-19", "clang-19").unwrap());
        clang.args(["-O2", "-g", "-Wall", "-Werror", "--target=bpf", "-mcpu=v3", "-c"]);
        clang.arg("-idirafter/usr/include/x86_64-linux-gnu");
        for folder in ["include", "fixtures/cases"] {
            clang.arg("-I").arg(host::workspace().join(folder));
        }
        clang.arg(source);
        host::output(clang.arg("-o").arg(self.path(&format!("{name}.o")))).unwrap();
    }

    pub fn filter(&self, name: &str) {
        let file = format!("{name}.o");
        fs::copy(Path::new(FILTERS).join(&file), self.path(&file)).expect("libxdp1 is installed");
        self.compile(name, !self.kernel.is_default);
    }

    /// Either the kernel or the target is named, and the other follows from it.
    pub fn compile(&self, name: &str, names_kernel: bool) {
        let mut kopsc = Command::new(&*KOPSC);
        kopsc.current_dir(&self.folder).args([&format!("{name}.o"), "-o", &format!("{name}.ko")]);
        if names_kernel {
            kopsc.arg("--kernel").arg(&self.kernel.root);
        } else {
            kopsc.args(["--target", self.kernel.profile.arch.name()]);
        }
        host::output(kopsc.args(self.flags.split(' '))).unwrap();
    }

    /// Copies a module, with the first byte of one run of bytes changed.
    pub fn alter(&self, from: &str, to: &str, (before, old): (&[u8], &[u8]), new: u8) {
        let (mut bytes, run) = (fs::read(self.path(from)).unwrap(), [before, old].concat());
        let at = bytes.windows(run.len()).position(|window| window == run).unwrap();
        bytes[at + before.len()] = new;
        fs::write(self.path(to), bytes).unwrap();
    }

    pub fn run(&self, flags: &[&str], command: &str) -> Output {
        let mut vm = xtask();
        vm.args(["vm", "--arch", self.kernel.profile.arch.name()]).args(flags);
        for file in fs::read_dir(&self.folder).unwrap() {
            vm.arg("--file").arg(file.unwrap().path());
        }
        vm.args(["--", command]).output().unwrap()
    }

    pub fn passes(&self, script: &str, mode: Mode) {
        self.passes_all(&[script], mode);
    }

    /// One shell runs the scripts in turn.
    pub fn passes_all(&self, scripts: &[&str], Mode { flags, proof }: Mode) {
        for name in scripts.iter().chain(&["common.sh"]) {
            fs::copy(fixture("scripts").join(name), self.path(name)).unwrap();
        }
        let scripts = scripts.join("; . ./");
        let command = format!(". ./common.sh; set -x; {proof}; . ./{scripts}; set +x");
        let output = self.run(flags, &command);
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
        println!("{stdout}");
        assert!(output.status.success(), "{stderr}");
    }
}
