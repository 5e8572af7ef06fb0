//! Measures the share of the audit in the CPU time of compiling at `-O2`.
//!
//! `cargo run --example audit_cost -- BTF OBJECT...`

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use kopsc::kernel::LazyKernel;
use kopsc::{Cpu, Emit, Level, Options};
use kopsc_audit::{Heap, audit_module, audit_values};
use kopsc_platform::Import;
use kopsc_platform::heap::MIN_SPAN;

#[allow(unsafe_code)]
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn main() -> anyhow::Result<()> {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let btf = paths.next().context("give a kernel's BTF, and then objects")?;
    let kernel = Arc::new(LazyKernel::new(None, Some(&btf))?.for_modules());
    let profile = &kernel.target().map_err(|error| anyhow!("{error}"))?.profile;
    let options = Options::new(Cpu::baseline(profile.arch), Level::Optimised);
    let (mut count, mut all_audits, mut all_rest, mut most) = (0, 0.0, 0.0, 0.0_f64);
    for path in paths {
        let object = kopsc::read_object_for(&path, kernel.clone())?;
        let Ok(verified) = kopsc::verify(&object) else { continue };
        let start = cpu_time();
        let Ok(module) = kopsc::compile(&verified, "prog", &options, profile, Emit::Ko) else {
            continue;
        };
        // A compile audits its code, and then the module that holds it.
        let compiled = cpu_time();
        let audited = audit_module(&module)?;
        let storage = audited.description.heap.map(|heap| Import::Storage(heap.map));
        audit_values(&audited.native, storage.map(|storage| Heap { storage, span: MIN_SPAN }))?;
        let audits = (cpu_time() - compiled).as_secs_f64();
        let rest = (compiled - start).as_secs_f64() - audits;
        println!("{:5.1}% of {:8.1} ms  {path:?}", 100.0 * audits / rest, 1e3 * rest);
        (count, all_audits, all_rest) = (count + 1, all_audits + audits, all_rest + rest);
        most = most.max(audits / rest);
    }
    let (share, most) = (100.0 * all_audits / all_rest, 100.0 * most);
    println!("{count} objects: the audit adds {share:.1}% in all, and at most {most:.1}% to one");
    Ok(())
}
