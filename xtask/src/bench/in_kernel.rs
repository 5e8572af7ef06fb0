//! A program that runs in this machine's kernel. It is neither attached nor pinned.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::fs;
use std::path::Path;
use std::ptr;

use anyhow::{Context, Result, ensure};
use kopsc_platform::MapDef;

use super::effect::Entries;
use crate::libbpf::{Handle, OpenObject, call, check};

/// The size of a `struct __sk_buff`.
const SKB_BYTES: usize = 192;

/// `struct bpf_test_run_opts`.
#[repr(C)]
#[derive(Default)]
struct TestRun {
    sz: usize,
    data_in: usize,
    data_out: usize,
    data_size_in: u32,
    data_size_out: u32,
    ctx_in_and_out: [usize; 2],
    ctx_sizes: [u32; 2],
    retval: u32,
    repeat: u32,
    duration: u32,
    flags_cpu_and_batch_size: [u32; 3],
}

/// The start of `struct bpf_prog_info`.
#[repr(C, align(8))]
#[derive(Default)]
struct ProgramInfo {
    type_id_and_tag: [u32; 4],
    jited_prog_len: u32,
    xlated_prog_len: u32,
}

pub struct KernelProgram {
    /// It owns the descriptor.
    object: OpenObject,
    fd: c_int,
    /// Zeros, for a socket buffer. Without a context, the kernel leaves its `wire_len` at 0.
    context: Vec<u8>,
}

/// What `BPF_PROG_TEST_RUN` reports.
pub struct TestResult {
    pub action: u32,
    /// The metadata, and then the packet.
    pub packet: Vec<u8>,
    /// The mean time of a run, in whole nanoseconds.
    pub ns: u32,
}

impl KernelProgram {
    /// Loads an object, whose first program is the one that runs.
    pub fn load(path: &Path, is_skb: bool) -> Result<Self> {
        let mut object = OpenObject::new(fs::read(path)?)?;
        object
            .load()
            .context("the kernel does not load it (`--no-kernel` leaves the kernel out)")?;
        let program = *object.programs()?.first().context("it has no program")?;
        // SAFETY: the types are those of <bpf/libbpf.h>, and the handle is from the open object.
        let fd = check(unsafe { call!(bpf_program__fd(program => Handle) -> c_int) })?;
        Ok(Self { object, fd, context: vec![0; if is_skb { SKB_BYTES } else { 0 }] })
    }

    /// The size of the JIT's code, with all its functions.
    pub fn code_size(&self) -> Result<u32> {
        let (mut info, mut size) = (ProgramInfo::default(), size_of::<ProgramInfo>() as u32);
        // SAFETY: the types are those of <bpf/bpf.h>, and the kernel writes at most `size` bytes.
        check(unsafe {
            call!(bpf_obj_get_info_by_fd(
                self.fd => c_int, &mut info => *mut ProgramInfo, &mut size => *mut u32) -> c_int)
        })?;
        ensure!(info.jited_prog_len > 0, "the kernel's JIT is off, or hidden from this user");
        Ok(info.jited_prog_len)
    }

    /// The keys and values of a map that has one value for each key, by the bytes of the keys.
    pub fn entries(&self, name: &str, def: &MapDef) -> Result<Entries> {
        let (name, mut entries) = (CString::new(name)?, Entries::new());
        // SAFETY: the types are those of <bpf/libbpf.h> and <bpf/bpf.h>, the object is open, and
        // the buffers have the map's sizes.
        unsafe {
            let fd = check(call!(bpf_object__find_map_fd_by_name(
                self.object.handle() => Handle, name.as_ptr() => *const c_char) -> c_int))?;
            loop {
                let (mut key, mut value) =
                    (vec![0; def.key_size as usize], vec![0; def.value_size as usize]);
                let last = entries.last().map_or(ptr::null(), |last| last.0.as_ptr());
                let status = call!(bpf_map_get_next_key(
                    fd => c_int, last => *const u8, key.as_mut_ptr() => *mut u8) -> c_int);
                if status == -libc::ENOENT {
                    break;
                }
                check(status)?;
                check(call!(bpf_map_lookup_elem(
                    fd => c_int, key.as_ptr() => *const u8, value.as_mut_ptr() => *mut u8) -> c_int))?;
                entries.push((key, value));
            }
        }
        entries.sort();
        Ok(entries)
    }

    /// Runs the program `repeat` times on one copy of `packet`.
    pub fn run(&self, packet: &[u8], repeat: u32) -> Result<TestResult> {
        let mut out = vec![0_u8; 1 << 16];
        let mut run = TestRun {
            sz: size_of::<TestRun>(),
            data_in: packet.as_ptr() as usize,
            data_size_in: packet.len() as u32,
            data_out: out.as_mut_ptr() as usize,
            data_size_out: out.len() as u32,
            ctx_in_and_out: [
                self.context.first().map_or(0, |first| ptr::from_ref(first) as usize),
                0,
            ],
            ctx_sizes: [self.context.len() as u32, 0],
            repeat,
            ..TestRun::default()
        };
        // SAFETY: the types are those of <bpf/bpf.h>, and the buffers have the sizes given.
        let status = unsafe {
            call!(bpf_prog_test_run_opts(self.fd => c_int, &mut run => *mut TestRun) -> c_int)
        };
        check(status).context("BPF_PROG_TEST_RUN")?;
        out.truncate(run.data_size_out as usize);
        Ok(TestResult { action: run.retval, packet: out, ns: run.duration })
    }
}
