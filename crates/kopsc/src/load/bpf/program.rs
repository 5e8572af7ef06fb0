//! Programs.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;

use kopsc_btf::TypeId;
use kopsc_isa::Slot;
use kopsc_platform::Hook;

use super::{bpf, explained, open, raw, short_name};

const PROG_LOAD: i32 = 5;
const PROG_TEST_RUN: i32 = 10;

/// A program to load.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub name: &'a str,
    pub hook: Hook,
    pub flags: u32,
    pub license: &'a CStr,
    pub slots: &'a [Slot],
    /// The maps and the BTF that the instructions name by index.
    pub descriptors: &'a [&'a OwnedFd],
    /// Its own BTF, and its function there.
    pub types: Option<(&'a OwnedFd, TypeId)>,
    /// What it is for, and the module's BTF if that is not in the kernel's.
    pub target: Option<(TypeId, Option<&'a OwnedFd>)>,
}

impl<'a> Program<'a> {
    /// The licence of the instructions that kopsc makes up. A module carries its object's.
    pub const OWN_LICENSE: &'static CStr = c"Dual MIT/GPL";

    /// A sleepable program that runs only when it is told to.
    pub fn syscall(name: &'a str, slots: &'a [Slot], descriptors: &'a [&'a OwnedFd]) -> Self {
        const SLEEPABLE: u32 = 1 << 4;
        let hook = Hook::guess("syscall").expect("it is the name of a section");
        let (flags, license) = (SLEEPABLE, Self::OWN_LICENSE);
        Self { name, hook, flags, license, slots, descriptors, types: None, target: None }
    }

    /// An error has the verifier's reason, if that gives one.
    pub fn load(&self) -> io::Result<OwnedFd> {
        #[derive(Default)]
        #[repr(C)]
        struct Attr {
            program_type: u32,
            slot_count: u32,
            slots: u64,
            license: u64,
            log_level_and_size: [u32; 2],
            log: u64,
            version: u32,
            flags: u32,
            name: [u8; 16],
            ifindex: u32,
            attach_type: u32,
            btf_and_function_size: [u32; 2],
            functions: u64,
            function_count: u32,
            lines: [u32; 4],
            target: [u32; 2],
            relocation_count: u32,
            descriptors: u64,
        }
        let slots: Vec<[u8; 8]> = self.slots.iter().map(|slot| slot.to_le_bytes()).collect();
        let descriptors: Vec<u32> = self.descriptors.iter().copied().map(raw).collect();
        let function = self.types.map(|(_, function)| [0, function.0]);
        explained(|log| {
            let mut attr = Attr {
                program_type: self.hook.program_type.of_stub() as u32,
                slot_count: slots.len() as u32,
                slots: slots.as_ptr() as u64,
                license: self.license.as_ptr() as u64,
                log_level_and_size: [1, log.len() as u32],
                log: log.as_mut_ptr() as u64,
                flags: self.flags,
                name: short_name(self.name),
                attach_type: self.hook.attach_type(),
                btf_and_function_size: self.types.map_or([0; 2], |(btf, _)| [raw(btf), 8]),
                functions: function.as_ref().map_or(0, |function| function.as_ptr() as u64),
                function_count: function.is_some().into(),
                target: self.target.map_or([0; 2], |(id, btf)| [id.0, btf.map_or(0, raw)]),
                descriptors: descriptors.as_ptr() as u64,
                ..Attr::default()
            };
            if log.is_empty() {
                (attr.log_level_and_size, attr.log) = ([0; 2], 0);
            }
            // SAFETY: the kernel writes only the log, and all these addresses outlive the call.
            unsafe { open(PROG_LOAD, &mut attr) }
        })
    }
}

/// Runs a [`Program::syscall`], which may change its context.
pub fn run(program: &OwnedFd, context: &mut [u64]) -> io::Result<()> {
    let (size, address) = (size_of_val(context) as u64, context.as_mut_ptr() as u64);
    let address = if size == 0 { 0 } else { address };
    // SAFETY: the only address is that of the context, with its size.
    unsafe { bpf(PROG_TEST_RUN, &mut [raw(program).into(), 0, 0, 0, 0, size, address]).map(drop) }
}
