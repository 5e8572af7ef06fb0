//! What the kernel's files say of its tracepoints, functions and probes.

use std::path::Path;
use std::str::FromStr;
use std::{fs, io};

use super::target::Pattern;
use super::{about, missing};

const MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

fn root() -> io::Result<&'static Path> {
    let mounted = MOUNTS.into_iter().map(Path::new).find(|root| root.join("events").exists());
    mounted.ok_or_else(|| io::Error::other(format!("tracefs is not mounted at {}", MOUNTS[0])))
}

/// The number that a file holds after `prefix`.
fn number<T: FromStr>(path: &Path, prefix: &str) -> io::Result<T> {
    let text = fs::read_to_string(path).map_err(about(path))?;
    let number = text.trim_end().strip_prefix(prefix).and_then(|digits| digits.parse().ok());
    number.ok_or_else(|| about(path)(io::ErrorKind::InvalidData.into()))
}

/// The id of `CATEGORY/NAME`.
pub fn tracepoint(name: &str) -> io::Result<u64> {
    number(&root()?.join("events").join(name).join("id"), "").map_err(missing("tracepoint", name))
}

/// The `type` and `config` of a perf event that is a `kprobe` or a `uprobe`.
pub fn probe_source(kind: &str, returns: bool) -> io::Result<(u32, u64)> {
    let folder = Path::new("/sys/bus/event_source/devices").join(kind);
    let source = number(&folder.join("type"), "").map_err(missing("event source", kind))?;
    let bit: u32 = number(&folder.join("format/retprobe"), "config:")?;
    Ok((source, u64::from(returns).unbounded_shl(bit)))
}

/// The addresses of the traceable functions that match. Names would not do, since they repeat.
pub fn functions(pattern: &Pattern) -> io::Result<Vec<u64>> {
    let path = root()?.join("available_filter_functions_addrs");
    let text = fs::read(&path).map_err(about(path))?;
    let matching = |line: &str| {
        let mut words = line.split(' ');
        let (address, name) = (words.next()?, words.next()?);
        let is_wanted = pattern.matches(name) && !name.starts_with("__ftrace_invalid_address__");
        is_wanted.then(|| u64::from_str_radix(address, 16).ok())?
    };
    let addresses: Vec<u64> = String::from_utf8_lossy(&text).lines().filter_map(matching).collect();
    if addresses.is_empty() {
        return Err(io::Error::other(format!("no traceable function matches `{}`", pattern.text)));
    }
    Ok(addresses)
}
