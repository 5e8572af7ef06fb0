//! A kernel's configuration and version, found where libbpf finds them.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use super::running_release;

/// The most that is read of a configuration.
const MAX_BYTES: u64 = 16 << 20;

fn text(source: impl Read) -> Option<String> {
    let mut bytes = Vec::new();
    let size = source.take(MAX_BYTES + 1).read_to_end(&mut bytes).ok()?;
    (1..=MAX_BYTES).contains(&(size as u64)).then(|| String::from_utf8_lossy(&bytes).into())
}

/// `config-RELEASE` for `vmlinuz-RELEASE`, and `config` for `vmlinuz`.
pub(super) fn beside(image: &Path) -> Option<String> {
    let rest = image.file_name()?.to_str()?.strip_prefix("vmlinuz")?;
    text(File::open(image.with_file_name(format!("config{rest}"))).ok()?)
}

pub(super) fn running() -> Option<String> {
    match File::open(format!("/boot/config-{}", running_release().ok()?)) {
        Ok(file) => text(file),
        Err(_) => text(flate2::read::GzDecoder::new(File::open("/proc/config.gz").ok()?)),
    }
}

/// From the heading `# Linux/x86 6.12.122 Kernel Configuration`.
pub(super) fn version_in(config: &str) -> Option<u32> {
    let heading = config.lines().find_map(|line| line.strip_prefix("# Linux/"))?;
    encode(heading.split_whitespace().nth(1)?)
}

/// Ubuntu and Debian keep the true version out of the release's name.
pub(super) fn running_version() -> Option<u32> {
    let read = |path| fs::read_to_string(path).ok();
    let ubuntu = || encode(read("/proc/version_signature")?.split_whitespace().nth(2)?);
    let debian = || encode(read("/proc/sys/kernel/version")?.split_once("Debian ")?.1);
    ubuntu().or_else(debian).or_else(|| encode(&running_release().ok()?))
}

/// `KERNEL_VERSION` of a text that starts like `6.12.122`.
fn encode(text: &str) -> Option<u32> {
    let mut parts = text.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u16>);
    let mut next = || parts.next()?.ok().map(u32::from);
    (next()? << 16).checked_add((next()? << 8) + next()?.min(255))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_part_of_a_version_stops_at_255() {
        assert_eq!(version_in("#\n# Linux/x86 6.12.122 Kernel Configuration\n"), Some(0x06_0c7a));
        assert_eq!(encode("4.19.300-1"), Some(0x04_13ff));
        assert_eq!(encode("6.12-rc1"), None);
    }
}
