//! A program in this machine's kernel, loaded by libbpf. It is neither attached nor pinned.
//!
//! The library is opened at run time, so that the other tasks build without it.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::{io, ptr};

use anyhow::{Context, Result, ensure};
use libloading::Library;

type Handle = *mut c_void;

/// Calls a function of libbpf, given its arguments with their C types.
macro_rules! call {
    ($library:expr, $name:ident($($arg:expr => $ty:ty),*) -> $result:ty) => {
        $library.get::<unsafe extern "C" fn($($ty),*) -> $result>(stringify!($name))?($($arg),*)
    };
}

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
    library: Library,
    object: Handle,
    fd: c_int,
}

/// What `BPF_PROG_TEST_RUN` reports.
pub struct TestResult {
    pub action: u32,
    /// The metadata, and then the packet.
    pub packet: Vec<u8>,
    /// The mean time of a run, in whole nanoseconds.
    pub ns: u32,
}

fn check(status: c_int) -> io::Result<c_int> {
    if status < 0 { Err(io::Error::from_raw_os_error(-status)) } else { Ok(status) }
}

impl KernelProgram {
    /// Loads an object of one program.
    pub fn load(path: &Path) -> Result<Self> {
        let path = CString::new(path.as_os_str().as_encoded_bytes())?;
        // SAFETY: libbpf runs nothing when it is opened.
        let library = unsafe { Library::new("libbpf.so.1") };
        let library = library.context("libbpf is missing; Debian has it in `libbpf1`")?;
        let null: Handle = ptr::null_mut();
        // SAFETY: the types are those of <bpf/libbpf.h>, and each handle is from the open object.
        unsafe {
            let object = call!(library, bpf_object__open_file(path.as_ptr() => *const c_char, null => Handle) -> Handle);
            ensure!(!object.is_null(), "libbpf cannot open it: {}", io::Error::last_os_error());
            let mut this = Self { library, object, fd: -1 };
            let library = &this.library;
            let mut map = null;
            loop {
                map =
                    call!(library, bpf_object__next_map(object => Handle, map => Handle) -> Handle);
                if map.is_null() {
                    break;
                }
                check(
                    call!(library, bpf_map__set_pin_path(map => Handle, null => Handle) -> c_int),
                )?;
            }
            check(call!(library, bpf_object__load(object => Handle) -> c_int))
                .context("the kernel does not load it (`--no-kernel` leaves the kernel out)")?;
            let program = call!(library, bpf_object__next_program(object => Handle, null => Handle) -> Handle);
            this.fd = check(call!(library, bpf_program__fd(program => Handle) -> c_int))?;
            Ok(this)
        }
    }

    /// The size of the JIT's code, with all its functions.
    pub fn code_size(&self) -> Result<u32> {
        let (mut info, mut size) = (ProgramInfo::default(), size_of::<ProgramInfo>() as u32);
        // SAFETY: the types are those of <bpf/bpf.h>, and the kernel writes at most `size` bytes.
        check(unsafe {
            call!(self.library, bpf_obj_get_info_by_fd(
                self.fd => c_int, &mut info => *mut ProgramInfo, &mut size => *mut u32) -> c_int)
        })?;
        ensure!(info.jited_prog_len > 0, "the kernel's JIT is off, or hidden from this user");
        Ok(info.jited_prog_len)
    }

    /// Runs the program `repeat` times on one copy of `packet`.
    pub fn run(&self, packet: &[u8], repeat: u32) -> Result<TestResult> {
        let mut out = vec![0_u8; 4096];
        let mut run = TestRun {
            sz: size_of::<TestRun>(),
            data_in: packet.as_ptr() as usize,
            data_size_in: packet.len() as u32,
            data_out: out.as_mut_ptr() as usize,
            data_size_out: out.len() as u32,
            repeat,
            ..TestRun::default()
        };
        // SAFETY: the types are those of <bpf/bpf.h>, and both buffers have the sizes given.
        let status = unsafe {
            call!(self.library, bpf_prog_test_run_opts(self.fd => c_int, &mut run => *mut TestRun) -> c_int)
        };
        check(status).context("BPF_PROG_TEST_RUN")?;
        out.truncate(run.data_size_out as usize);
        Ok(TestResult { action: run.retval, packet: out, ns: run.duration })
    }

    fn close(&mut self) -> Result<()> {
        // SAFETY: the object is open, and is not used again.
        unsafe { call!(self.library, bpf_object__close(self.object => Handle) -> ()) };
        Ok(())
    }
}

impl Drop for KernelProgram {
    fn drop(&mut self) {
        // If this fails, the program goes when the process ends.
        let _ = self.close();
    }
}
