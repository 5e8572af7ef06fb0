//! The examples that need a kernel, and the objects inside two of Debian's tracing tools.

use std::fs;
use std::path::PathBuf;

use goblin::elf::Elf;
use goblin::elf::header::{ELFMAG, EM_BPF};
use kopsc::Arch::{self, Aarch64, X86_64};

use crate::apt::Apt;
use crate::guest::Guest;
use crate::memcached::add;
use crate::userland::Userland;
use crate::{PLAIN, host};

/// The tools, and redis-cli with its libraries.
const PACKAGES: &str = "libbpf-tools redis-tools libatomic1 libjemalloc2 liblzf1 libssl3 libstdc++6 \
    libsystemd0 libcap2 libgcrypt20 libgpg-error0 liblz4-1 liblzma5 libzstd1 libgcc-s1 libc6";

#[test]
fn the_examples_and_debians_tracers_work_on_x86_64() {
    work(X86_64, "-O2");
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn the_examples_and_debians_tracers_work_on_aarch64() {
    work(Aarch64, "-O1");
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn the_examples_and_debians_tracers_work_at_the_other_levels() {
    work(X86_64, "-O1");
    work(Aarch64, "-O2");
}

fn work(arch: Arch, level: &'static str) {
    let (guest, userland) = (Guest::new(arch, level), Userland::get(arch).unwrap());
    let source = |path: &str| host::workspace().join(format!("examples/{path}.c"));
    let name = |path: &'static str| path.rsplit('/').next().unwrap();
    for path in ["load_balancer", "exec_policy", "tracer/tracer", "redis/offload"] {
        guest.program_from(&source(path), name(path));
    }
    for path in ["tracer/reader", "redis/listener"] {
        userland.build_tool(&source(path), &guest.path(name(path))).unwrap();
    }
    guest.tool("balanced");
    guest.tool("samples");

    let debian = packages(arch);
    add(&guest, &debian.join("usr/bin"), "redis-cli", &debian.join("libraries"));
    for tool in ["execsnoop", "opensnoop"] {
        let executable = fs::read(debian.join("usr/sbin").join(tool)).unwrap();
        fs::write(guest.path(&format!("{tool}.o")), embedded_object(&executable)).unwrap();
        guest.compile(tool, true);
    }
    guest.passes_all(&["examples.sh", "snoop.sh", "redis.sh"], PLAIN);
}

/// Unpacks them, and gathers in `libraries` those that a guest may lack.
fn packages(arch: Arch) -> PathBuf {
    let root = host::target_dir().join(format!("kernel/{arch}-clients"));
    let unpack = |draft: &std::path::Path| {
        Apt::new(arch)?.unpack(&Vec::from_iter(PACKAGES.split(' ').map(String::from)), draft)?;
        fs::create_dir(draft.join("libraries"))?;
        for folder in ["lib", "usr/lib"] {
            for entry in fs::read_dir(draft.join(format!("{folder}/{arch}-linux-gnu")))? {
                let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
                // These two must be of one build with the guest's dynamic linker.
                let is_core = name == "libc.so.6" || name.as_encoded_bytes().starts_with(b"ld-");
                if path.is_file() && !is_core {
                    fs::copy(path, draft.join("libraries").join(name))?;
                }
            }
        }
        Ok(())
    };
    host::make_once(&root, unpack).unwrap();
    root
}

/// An object's table of sections comes last in it.
fn embedded_object(executable: &[u8]) -> &[u8] {
    let starts = (0..executable.len()).map(|at| &executable[at..]);
    let object = starts.filter(|rest| rest.starts_with(ELFMAG)).find_map(|rest| {
        let header = Elf::parse_header(rest).ok().filter(|header| header.e_machine == EM_BPF)?;
        rest.get(..header.e_shoff as usize + usize::from(header.e_shnum * header.e_shentsize))
    });
    object.expect("the tool has an object inside")
}
