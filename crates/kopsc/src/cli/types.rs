//! `--type SECTION=TYPE`.

use kopsc_platform::{Hook, ProgramType};

/// Splits the flag's value into a section of the object and a section name of libbpf.
pub fn parse(text: &str) -> Result<(String, String), String> {
    let (section, name) = text.rsplit_once('=').ok_or("expected SECTION=TYPE")?;
    Ok((section.into(), section_name(name)?))
}

/// The section name of libbpf that a type stands for.
pub fn section_name(name: &str) -> Result<String, String> {
    let name = name.trim();
    let (kind, target) = name.split_at(name.find('/').unwrap_or(name.len()));
    let by_type = || Some(format!("{}{target}", section_of_type(kind)?));
    let mut names = [Some(kind.to_lowercase() + target), by_type()].into_iter().flatten();
    names.find(|name| Hook::of_section(name).is_some()).ok_or_else(|| {
        let known = Hook::section_names().collect::<Vec<_>>().join(", ");
        format!("a type is a section name of libbpf, with its target if it has one: {known}")
    })
}

/// The first section name of a type, such as `sched_cls` or `BPF_PROG_TYPE_SOCKET_FILTER`. A type
/// whose sections differ in their rules has none.
fn section_of_type(name: &str) -> Option<&'static str> {
    use ProgramType as P;
    let name = name.to_lowercase().replace('_', "");
    let name = name.strip_prefix("bpfprogtype").unwrap_or(&name);
    let wanted = *P::ALL.iter().find(|ty| format!("{ty:?}").eq_ignore_ascii_case(name))?;
    let sections = || Hook::sections().filter(|row| row.1.program_type == wanted);
    let plainest = sections().min_by_key(|row| row.0.len());
    let is_ambiguous = matches!(wanted, P::Tracing | P::CgroupSockAddr | P::CgroupSockopt);
    plainest.filter(|_| !is_ambiguous).map(|row| row.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_a_section_name_or_the_name_of_a_program_type() {
        let ty = |name| parse(&format!("a=b={name}")).ok().map(|(section, ty)| section + " " + &ty);
        assert_eq!(ty("fentry/tcp_connect").unwrap(), "a=b fentry/tcp_connect");
        assert_eq!(ty(" TC").unwrap(), "a=b tc");
        assert_eq!(ty("sched_cls").unwrap(), "a=b tc");
        assert_eq!(ty("BPF_PROG_TYPE_SOCKET_FILTER").unwrap(), "a=b socket");
        assert_eq!(ty("cgroup_skb").unwrap(), "a=b cgroup/skb");
        assert_eq!(ty("ext/f").unwrap(), "a=b freplace/f");
        assert_eq!([ty("tracing"), ty("nonsense"), ty("")], [None, None, None]);
    }
}
