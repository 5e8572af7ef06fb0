//! The targets that section names spell.

use globset::{GlobBuilder, GlobMatcher};
use kopsc_platform::{Arch, Attach, Hook};

/// Where in a function a probe fires.
#[derive(Debug)]
pub struct Probe {
    pub offset: u64,
    pub returns: bool,
}

#[derive(Debug)]
pub enum Target<'a> {
    Kernel(String, Probe),
    KernelFunctions {
        pattern: Pattern<'a>,
        returns: bool,
    },
    User {
        file: &'a str,
        function: &'a str,
        probe: Probe,
    },
    UserFunctions {
        file: &'a str,
        pattern: Pattern<'a>,
        returns: bool,
    },
    /// `CATEGORY/NAME`.
    Tracepoint(&'a str),
    RawTracepoint(&'a str),
    /// The kernel has known it since the program was loaded.
    Typed,
}

impl<'a> Target<'a> {
    pub fn parse(hook: Hook, section: &'a str) -> Result<Option<Self>, &'static str> {
        let (Some(rest), true) = (Hook::target(section), Hook::of_section(section) == Some(hook))
        else {
            return Ok(None);
        };
        let kind = section.trim_start_matches('?').split(['/', '.']).next().unwrap_or_default();
        let returns = kind.starts_with("kret") || kind.starts_with("uret");
        let user = || {
            let parts =
                rest.split_once(':').filter(|parts| !(parts.0.is_empty() || parts.1.is_empty()));
            parts.ok_or("a user probe's target is FILE:FUNCTION")
        };
        Ok(Some(match (kind, hook.attach) {
            (_, Attach::TraceKprobeMulti | Attach::TraceKprobeSession) => {
                Self::KernelFunctions { pattern: Pattern::new(rest)?, returns }
            }
            (_, Attach::TraceUprobeMulti) => {
                let (file, pattern) = user()?;
                Self::UserFunctions { file, pattern: Pattern::new(pattern)?, returns }
            }
            ("kprobe" | "kretprobe", _) => {
                let (function, probe) = Probe::split(rest, returns)?;
                Self::Kernel(symbol(function)?.into(), probe)
            }
            ("ksyscall" | "kretsyscall", _) => {
                let arch = if Arch::HOST == Some(Arch::Aarch64) { "arm64" } else { "x64" };
                let wrapper = format!("__{arch}_sys_{}", symbol(rest)?);
                Self::Kernel(wrapper, Probe { offset: 0, returns })
            }
            ("uprobe" | "uretprobe", _) => {
                let (file, function) = user()?;
                let (function, probe) = Probe::split(function, returns)?;
                Self::User { file, function, probe }
            }
            ("usdt", _) => return Err("USDT probes are not supported"),
            ("tracepoint" | "tp", _) => {
                let is_name = |name: &str| !name.is_empty() && !name.contains(['/', '.']);
                let parts =
                    rest.split_once('/').filter(|parts| is_name(parts.0) && is_name(parts.1));
                parts.ok_or("a tracepoint is named by CATEGORY/NAME")?;
                Self::Tracepoint(rest)
            }
            ("raw_tracepoint" | "raw_tp", _) => Self::RawTracepoint(rest),
            ("fentry" | "fexit" | "fmod_ret" | "tp_btf" | "lsm" | "iter", _) => Self::Typed,
            _ => return Ok(None),
        }))
    }
}

fn is_in_symbols(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

fn symbol(name: &str) -> Result<&str, &'static str> {
    let is_plain = !name.is_empty() && name.chars().all(is_in_symbols);
    is_plain.then_some(name).ok_or("a function's name has only letters, digits, `_` and `.`")
}

impl Probe {
    /// Reads `FUNCTION` or `FUNCTION+OFFSET`, with the offset as C writes numbers.
    fn split(text: &str, returns: bool) -> Result<(&str, Self), &'static str> {
        let (function, number) = text.rsplit_once('+').unwrap_or((text, "0"));
        let offset = match number.as_bytes() {
            [b'0', b'x' | b'X', ..] => u64::from_str_radix(&number[2..], 16),
            [b'0', ..] => u64::from_str_radix(number, 8),
            _ => number.parse(),
        };
        match offset.map_err(|_| "what follows the `+` is not an offset")? {
            1.. if returns => Err("a return probe takes no offset"),
            offset => Ok((function, Self { offset, returns })),
        }
    }
}

/// Names, with `*` for any characters and `?` for one.
#[derive(Debug)]
pub struct Pattern<'a> {
    pub text: &'a str,
    /// What precedes the first wildcard, which rules out most names cheaply.
    stem: &'a str,
    matcher: GlobMatcher,
}

impl<'a> Pattern<'a> {
    pub fn new(text: &'a str) -> Result<Self, &'static str> {
        const MALFORMED: &str = "a pattern has only letters, digits, `_`, `.`, `*` and `?`";
        if text.len() > 512 {
            return Err("a pattern has at most 512 characters");
        }
        if !text.chars().all(|c| is_in_symbols(c) || c == '*' || c == '?') {
            return Err(MALFORMED);
        }
        let matcher = GlobBuilder::new(text).build().map_err(|_| MALFORMED)?.compile_matcher();
        Ok(Self { text, stem: text.split(['*', '?']).next().unwrap_or_default(), matcher })
    }

    pub fn matches(&self, name: &str) -> bool {
        name.starts_with(self.stem) && self.matcher.is_match(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(section: &str) -> Result<Option<Target<'_>>, &'static str> {
        Target::parse(Hook::guess(section).unwrap(), section)
    }

    #[test]
    fn offsets_are_numbers_of_c() {
        for (text, expected) in [("", 0), ("+10", 10), ("+0x10", 16), ("+010", 8)] {
            let section = format!("?kprobe/tcp_v4_rcv.cold{text}");
            let Ok(Some(Target::Kernel(name, probe))) = parse(&section) else { panic!("{text}") };
            assert_eq!((&*name, probe.offset, probe.returns), ("tcp_v4_rcv.cold", expected, false));
        }
    }

    #[test]
    fn a_user_probe_names_a_file_and_a_function() {
        let target = parse("uretprobe.s//usr/lib/libstdc++.so.6:free@@V1");
        let Ok(Some(Target::User { file, function, probe })) = target else { panic!() };
        assert_eq!((file, function, probe.returns), ("/usr/lib/libstdc++.so.6", "free@@V1", true));
    }

    #[test]
    fn many_sections_name_no_target() {
        for section in ["xdp/devmap", "tcx/ingress", "kprobe", "kprobe_x/y", "lsm_cgroup/x", "usdt"]
        {
            assert!(matches!(parse(section), Ok(None)), "{section}");
        }
        assert!(matches!(Target::parse(Hook::XDP, "kprobe/vfs_read"), Ok(None)));
    }

    #[test]
    fn a_malformed_target_is_refused_with_its_cause() {
        for (section, cause) in [
            ("kprobe/f+x", "not an offset"),
            ("kprobe/f+-1", "not an offset"),
            ("kprobe/+4", "only letters"),
            ("ksyscall/a b", "only letters"),
            ("kretprobe/f+4", "takes no offset"),
            ("uretprobe/sh:f+4", "takes no offset"),
            ("uprobe/sh", "FILE:FUNCTION"),
            ("uprobe.multi/:f", "FILE:FUNCTION"),
            ("kprobe.multi/tcp_[a]", "a pattern has only"),
            ("tp/sched", "CATEGORY/NAME"),
            ("tp/../x", "CATEGORY/NAME"),
            ("usdt/libc.so.6:libc:setjmp", "USDT"),
        ] {
            assert!(parse(section).unwrap_err().contains(cause), "{section}");
        }
    }

    #[test]
    fn a_pattern_matches_whole_names() {
        let pattern = Pattern::new("tcp_v?_*rcv").unwrap();
        let names = ["tcp_v4_rcv", "tcp_v6_do_rcv", "tcp_v4_rcv.cold", "tcp_v_rcv", "xtcp_v4_rcv"];
        assert_eq!(names.map(|name| pattern.matches(name)), [true, true, false, false, false]);
    }
}
