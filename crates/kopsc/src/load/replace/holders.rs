//! Says who may hold the references to a program that a search has not found.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::{fs, process};

use kopsc_platform::ProgramType as P;

use super::{mounts, sys};
use crate::load::bpf;

pub fn suspects(program: &OwnedFd) -> String {
    let [program_type, id] = sys::info(program).unwrap_or_default();
    let mut found = processes(id);
    let pins = pins(id);
    // One of them is kopsc's own.
    if pins.len() > 1 {
        found.push(format!("it is pinned at {}", pins.join(" and ")));
    }
    if !found.is_empty() {
        return found.join("; ");
    }
    let usual = match P::ALL.iter().find(|&&known| known as u32 == program_type) {
        Some(P::SkSkb | P::SkMsg) => {
            "sockets, which keep the program that their map had when they joined it"
        }
        Some(P::SocketFilter | P::SkReuseport) => "a socket",
        Some(P::LwtIn | P::LwtOut | P::LwtXmit | P::LwtSeg6local) => "a route",
        Some(P::RawTracepoint) => "a process in a sandbox, or the sites of `kopsc cfi`",
        Some(P::Kprobe | P::Tracepoint | P::PerfEvent) => "a perf event without a link",
        _ => {
            "a timer, an open iterator, a program that traces it, or something in another namespace"
        }
    };
    format!("perhaps {usual}")
}

/// Whether a file of `fdinfo` describes this program, and not a link to it.
fn describes(info: &Path, id: u32) -> bool {
    let (text, line) =
        (fs::read_to_string(info).unwrap_or_default(), format!("\nprog_id:\t{id}\n"));
    text.contains("\nprog_type:") && text.contains(&line)
}

fn processes(id: u32) -> Vec<String> {
    let holder = |entry: fs::DirEntry| {
        let pid =
            entry.file_name().to_str()?.parse::<u32>().ok().filter(|&pid| process::id() != pid)?;
        let mut descriptors = fs::read_dir(entry.path().join("fdinfo")).ok()?.flatten();
        descriptors.find(|info| describes(&info.path(), id))?;
        let name = fs::read_to_string(entry.path().join("comm")).unwrap_or_default();
        Some(format!("the process {pid} ({}) has it open", name.trim_end().escape_debug()))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(holder).collect()
}

fn pins(id: u32) -> Vec<String> {
    let holds = |path: &Path| {
        let Ok(Some(fd)) = bpf::pinned(path) else { return false };
        describes(format!("/proc/self/fdinfo/{}", fd.as_raw_fd()).as_ref(), id)
    };
    let files = mounts::tree("bpf", false).unwrap_or_default();
    files.iter().filter(|path| holds(path)).map(|path| format!("{path:?}")).collect()
}
