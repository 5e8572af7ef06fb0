//! `examples/memcached`, with a client from Debian.

use std::fs;
use std::path::Path;

use goblin::elf::Elf;
use kopsc::Arch::{self, Aarch64, X86_64};

use crate::apt::Apt;
use crate::guest::{Guest, Mode};
use crate::host;
use crate::userland::Userland;

/// memcaslap and its libraries.
const PACKAGES: &str =
    "libmemcached-tools libmemcached11 libhashkit2 libevent-2.1-7 libsasl2-2 libssl3 libstdc++6";

const ONE_CPU: Mode = Mode { flags: &["--cpus", "1"], proof: "[ $(nproc) = 1 ]" };
const TWO_CPUS: Mode = Mode { flags: &["--cpus", "2"], proof: "[ $(nproc) = 2 ]" };

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn a_real_client_is_served_on_one_x86_64_cpu() {
    serve(X86_64, "-O1", ONE_CPU);
}

#[test]
fn a_real_client_is_served_on_two_x86_64_cpus() {
    serve(X86_64, "-O2", TWO_CPUS);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn a_real_client_is_served_on_one_aarch64_cpu() {
    serve(Aarch64, "-O2", ONE_CPU);
}

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn a_real_client_is_served_on_two_aarch64_cpus() {
    serve(Aarch64, "-O1", TWO_CPUS);
}

fn serve(arch: Arch, level: &'static str, mode: Mode) {
    let (guest, example) = (Guest::new(arch, level), host::workspace().join("examples/memcached"));
    guest.program_from(&example.join("offload.c"), "offload");
    let userland = Userland::get(arch).unwrap();
    userland.build_tool(&example.join("server.c"), &guest.path("server")).unwrap();
    guest.tool("memcached_probe");
    let root = host::target_dir().join(format!("kernel/{arch}-memcaslap"));
    let packages = Vec::from_iter(PACKAGES.split(' ').map(String::from));
    host::make_once(&root, |draft| Apt::new(arch)?.unpack(&packages, draft)).unwrap();
    let libraries = root.join(format!("usr/lib/{arch}-linux-gnu"));
    add(&guest, &root.join("usr/bin"), "memcaslap", &libraries);
    guest.passes("memcached.sh", mode);
}

/// Copies a file, and those of its libraries that the packages have. The guest has the others.
pub fn add(guest: &Guest, folder: &Path, name: &str, libraries: &Path) {
    fs::copy(folder.join(name), guest.path(name)).unwrap();
    let bytes = fs::read(guest.path(name)).unwrap();
    for library in Elf::parse(&bytes).unwrap().libraries {
        if libraries.join(library).exists() && !guest.path(library).exists() {
            add(guest, libraries, library, libraries);
        }
    }
}
