//! Programs that are loaded and never run. The kernel's verifier puts a helper's address into the
//! call, and makes ready whatever the helper needs; the loader then reads the address from there.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;

use kopsc_elf::LockTypes;
use kopsc_isa::text::{NoNames, assemble};
use kopsc_platform::helpers::{
    KTIME_GET_NS, MAP_LOOKUP_ELEM, RINGBUF_DISCARD, RINGBUF_RESERVE, SK_LOOKUP_UDP, SK_RELEASE,
    SPIN_LOCK, SPIN_UNLOCK,
};
use kopsc_platform::{Arg, Helper, Hook, Link, MapDef, MapOp, MapType, Ret};

use super::bpf::{self, Map, Program};

/// The bytes of stack that serve as every key, value and buffer.
const SCRATCH: u32 = 8;

/// Loads a program that calls `helper` straight after `mov %r9, %r10`.
pub fn load(helper: &Helper, hook: Hook, license: &CStr) -> io::Result<OwnedFd> {
    let maps = [map_for(helper)?, map_for(helper)?];
    let descriptors: Vec<_> = maps.iter().flatten().map(|map| &map.fd).collect();
    let slots = assemble(&text(helper), &NoNames).map_err(io::Error::other)?.slots;
    Program {
        name: "kops_probe",
        hook,
        flags: 0,
        license,
        slots: &slots,
        descriptors: &descriptors,
    }
    .load()
}

/// The smallest map that the helper's arguments need, if any.
fn map_for(helper: &Helper) -> io::Result<Option<Map>> {
    let create = |map_type, types| {
        let def = match map_type {
            MapType::RINGBUF => MapDef::new(map_type, 0, 0, 4096),
            MapType::QUEUE | MapType::STACK => MapDef::new(map_type, 0, 4, 1),
            _ => MapDef::new(map_type, 4, 4, 1),
        };
        Map::create("kops_probe", &def, types).map(Some)
    };
    for arg in helper.args {
        match arg {
            Arg::Map(types, _) => return create(types[0], None),
            Arg::ReleaseRecord => return create(MapType::RINGBUF, None),
            Arg::Lock | Arg::Unlock => {
                let LockTypes { btf, key, value } = LockTypes::default();
                return create(MapType::ARRAY, Some((&bpf::load_btf(&btf)?, key, value)));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// `r6` is the context, `r7` a number that the verifier cannot know, and `r8` what is held.
fn text(helper: &Helper) -> String {
    // The kernel always calls the map's own function, so the loader must take the generic one.
    if helper.map_op == Some(MapOp::ForEach) {
        return "mov %r9, %r10\n mov %r0, 0\n exit".into();
    }
    let has = |arg| helper.args.contains(&arg);
    let keep = "jeq %r0, 0, done\n mov %r8, %r0";
    let mut lines = vec![format!("mov %r6, %r1\n call {KTIME_GET_NS}\n mov %r7, %r0")];
    lines.push(format!("stdw [%r10-{SCRATCH}], 0"));
    if has(Arg::Lock) || has(Arg::Unlock) {
        let key = argument(2, Arg::Key);
        lines.push(format!("lddw %r1, map 0\n {key}\n call {MAP_LOOKUP_ELEM}\n {keep}"));
    }
    if has(Arg::Unlock) {
        lines.push(format!("mov %r1, %r8\n call {SPIN_LOCK}"));
    }
    if has(Arg::ReleaseRecord) {
        lines.push(format!(
            "lddw %r1, map 0\n mov %r2, 8\n mov %r3, 0\n call {RINGBUF_RESERVE}\n {keep}"
        ));
    }
    if has(Arg::ReleaseSocket) {
        let lookup = [Arg::Context, Arg::Key, Arg::Size(0), Arg::Number, Arg::Number];
        lines.push(format!("{}\n call {SK_LOOKUP_UDP}\n {keep}", arguments(&lookup)));
    }
    lines.push(arguments(helper.args));
    lines.push(format!("mov %r9, %r10\n call {}", helper.id));
    if has(Arg::Lock) {
        lines.push(format!("mov %r1, %r8\n call {SPIN_UNLOCK}"));
    }
    if helper.ret == Ret::RecordOrNull {
        lines.push(format!("{keep}\n mov %r1, %r8\n mov %r2, 0\n call {RINGBUF_DISCARD}"));
    }
    if matches!(helper.ret, Ret::View { link: Link::Acquires, .. }) {
        lines.push(format!("{keep}\n mov %r1, %r8\n call {SK_RELEASE}"));
    }
    lines.push("done:\n mov %r0, 0\n exit".into());
    lines.join("\n")
}

fn arguments(args: &[Arg]) -> String {
    Vec::from_iter((1..).zip(args).map(|(register, &arg)| argument(register, arg))).join("\n")
}

fn argument(register: u8, arg: Arg) -> String {
    let r = format!("%r{register}");
    match arg {
        Arg::Number | Arg::Optional => format!("mov {r}, 0"),
        Arg::Context => format!("mov {r}, %r6"),
        // Were there only one map, the kernel would call that map's own function instead.
        Arg::Map(..) => format!("lddw {r}, map 0\n jeq %r7, 0, +2\n lddw {r}, map 1"),
        Arg::Key | Arg::Value(_) | Arg::Buffer(_) | Arg::BufferOrNull(_) | Arg::Word(_) => {
            format!("mov {r}, %r10\n add {r}, -{SCRATCH}")
        }
        Arg::Size(_) | Arg::RecordSize => format!("mov {r}, {SCRATCH}"),
        Arg::ReleaseRecord | Arg::ReleaseSocket | Arg::Lock | Arg::Unlock => {
            format!("mov {r}, %r8")
        }
        _ => unreachable!("no native helper takes {arg:?}"),
    }
}
