//! An object that libbpf has open, for this machine's kernel. Nothing is attached or pinned.
//!
//! The library is opened at run time, so that the other tasks build without it.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{LazyLock, Mutex};
use std::{io, ptr};

use anyhow::{Context, Result, ensure};
use kopsc_platform::MapType;
use libloading::Library;

pub type Handle = *mut c_void;
const NULL: Handle = ptr::null_mut();

/// `BPF_LOG_STATS`. It leaves out the trace of instructions, which would slow the verifier down.
const LOG_STATS: u32 = 4;
const LOG_BYTES: usize = 64 << 10;
/// A ring has whole pages, of any usual size.
const RING_BYTES: u32 = 64 << 10;

/// Calls a function of libbpf, given its arguments with their C types.
macro_rules! call {
    ($name:ident($($arg:expr => $ty:ty),*) -> $result:ty) => {
        $crate::libbpf::library()?
            .get::<unsafe extern "C" fn($($ty),*) -> $result>(stringify!($name))?($($arg),*)
    };
}
pub(crate) use call;

pub fn library() -> Result<&'static Library> {
    // SAFETY: libbpf runs nothing when it is opened.
    static LIBRARY: LazyLock<Option<Library>> =
        LazyLock::new(|| unsafe { Library::new("libbpf.so.1") }.ok());
    LIBRARY.as_ref().context("libbpf is missing; Debian has it in `libbpf1`")
}

pub fn check(status: c_int) -> io::Result<c_int> {
    if status < 0 { Err(io::Error::from_raw_os_error(-status)) } else { Ok(status) }
}

/// Stops libbpf's own messages on standard error.
pub fn silence() -> Result<()> {
    // SAFETY: the types are those of <bpf/libbpf.h>, where null stands for no callback.
    unsafe { call!(libbpf_set_print(NULL => Handle) -> Handle) };
    Ok(())
}

static FIRST_WARNING: Mutex<Option<String>> = Mutex::new(None);

/// Keeps libbpf's first warning for [`take_warning`], and prints none.
pub fn keep_warnings() -> Result<()> {
    // A `va_list` is passed as an address on both x86-64 and arm64.
    type Print = unsafe extern "C" fn(c_int, *const c_char, Handle) -> c_int;
    unsafe extern "C" {
        fn vsnprintf(to: *mut u8, size: usize, format: *const c_char, list: Handle) -> c_int;
    }
    unsafe extern "C" fn keep(level: c_int, format: *const c_char, list: Handle) -> c_int {
        if let (0, Ok(mut first)) = (level, FIRST_WARNING.lock()) {
            let mut text = [0; 256];
            // SAFETY: libbpf gives a format with its arguments, and the size is the buffer's.
            unsafe { vsnprintf(text.as_mut_ptr(), text.len(), format, list) };
            let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
            first.get_or_insert_with(|| text.to_string_lossy().into());
        }
        0
    }
    // SAFETY: the types are those of <bpf/libbpf.h>.
    unsafe { call!(libbpf_set_print(keep => Print) -> Handle) };
    Ok(())
}

/// The first warning since the last call.
pub fn take_warning() -> Option<String> {
    FIRST_WARNING.lock().ok()?.take()
}

/// The program type and attach type that libbpf gives a section.
fn types_of(section: &str) -> Result<Option<(c_int, c_int)>> {
    let (name, mut program, mut attach) = (CString::new(section)?, 0, 0);
    // SAFETY: the types are those of <bpf/libbpf.h>.
    let status = unsafe {
        call!(libbpf_prog_type_by_name(name.as_ptr() => *const c_char,
            &mut program => *mut c_int, &mut attach => *mut c_int) -> c_int)
    };
    Ok((status == 0).then_some((program, attach)))
}

/// The fewest entries that a type of map can have, if it must be given a number.
pub fn small_size(map_type: MapType) -> Option<u32> {
    use MapType as M;
    match map_type {
        // Loaders size the first, and the others have no size.
        M::PERF_EVENT_ARRAY | M::CGROUP_STORAGE | M::PERCPU_CGROUP_STORAGE => None,
        M::SK_STORAGE | M::INODE_STORAGE | M::TASK_STORAGE | M::CGRP_STORAGE => None,
        M::RINGBUF | M::USER_RINGBUF => Some(RING_BYTES),
        _ => Some(1),
    }
}

/// Follows one of libbpf's lists, which start and end at null.
fn list(next: impl Fn(Handle) -> Result<Handle>) -> Result<Vec<Handle>> {
    let mut all = Vec::new();
    loop {
        match next(all.last().copied().unwrap_or(NULL))? {
            end if end.is_null() => return Ok(all),
            handle => all.push(handle),
        }
    }
}

pub struct OpenObject {
    handle: Handle,
    /// libbpf has the addresses of both.
    _file: Vec<u8>,
    log: Vec<u8>,
}

impl OpenObject {
    pub fn new(mut file: Vec<u8>) -> Result<Self> {
        // SAFETY: the types are those of <bpf/libbpf.h>, and the file outlives the object.
        unsafe {
            let handle = call!(bpf_object__open_mem(
                file.as_mut_ptr() => *mut u8, file.len() => usize, NULL => Handle) -> Handle);
            ensure!(!handle.is_null(), "libbpf cannot open it: {}", io::Error::last_os_error());
            let this = Self { handle, _file: file, log: vec![0; LOG_BYTES] };
            for map in this.maps()? {
                check(call!(bpf_map__set_pin_path(map => Handle, NULL => Handle) -> c_int))?;
            }
            Ok(this)
        }
    }

    /// It is valid as long as the object is.
    pub fn handle(&self) -> Handle {
        self.handle
    }

    fn maps(&self) -> Result<Vec<Handle>> {
        list(|last| {
            // SAFETY: the types are those of <bpf/libbpf.h>, and the object is open.
            Ok(unsafe {
                call!(bpf_object__next_map(self.handle => Handle, last => Handle) -> Handle)
            })
        })
    }

    /// They are valid as long as the object is.
    pub fn programs(&self) -> Result<Vec<Handle>> {
        list(|last| {
            // SAFETY: the types are those of <bpf/libbpf.h>, and the object is open.
            Ok(unsafe {
                call!(bpf_object__next_program(self.handle => Handle, last => Handle) -> Handle)
            })
        })
    }

    /// The name and section of each program.
    pub fn names(&self) -> Result<Vec<(String, String)>> {
        // SAFETY: the types are those of <bpf/libbpf.h>, and every program has both names.
        let names = |program| unsafe {
            let text = |name| CStr::from_ptr(name).to_string_lossy().into_owned();
            let name = call!(bpf_program__name(program => Handle) -> *const c_char);
            let section = call!(bpf_program__section_name(program => Handle) -> *const c_char);
            Ok((text(name), text(section)))
        };
        self.programs()?.into_iter().map(names).collect()
    }

    /// Gives a small size to each map whose declaration leaves it to the loader.
    pub fn fill_in_sizes(&mut self) -> Result<()> {
        for map in self.maps()? {
            // SAFETY: the types are those of <bpf/libbpf.h>, and the handle is from the open object.
            unsafe {
                let map_type = MapType(call!(bpf_map__type(map => Handle) -> u32));
                let Some(entries) = small_size(map_type) else { continue };
                if call!(bpf_map__max_entries(map => Handle) -> u32) == 0 {
                    check(call!(bpf_map__set_max_entries(map => Handle, entries => u32) -> c_int))?;
                }
                if map_type == MapType::STACK_TRACE
                    && call!(bpf_map__value_size(map => Handle) -> u32) == 0
                {
                    check(call!(bpf_map__set_value_size(map => Handle, 8 => u32) -> c_int))?;
                }
            }
        }
        Ok(())
    }

    /// Has only one program loaded, and the verifier's statistics on it logged. If libbpf does not
    /// know its section, it gets the type of the longest known start that ends at `/` or `_`.
    pub fn pick(&mut self, name: &str, section: &str) -> Result<()> {
        let name = CString::new(name)?;
        // SAFETY: the types are those of <bpf/libbpf.h>, each handle is from the open object, and
        // the log outlives it.
        unsafe {
            let picked = call!(bpf_object__find_program_by_name(
                self.handle => Handle, name.as_ptr() => *const c_char) -> Handle);
            ensure!(!picked.is_null(), "libbpf does not find it");
            for program in self.programs()? {
                check(call!(bpf_program__set_autoload(
                    program => Handle, program == picked => bool) -> c_int))?;
            }
            check(call!(bpf_program__set_log_level(picked => Handle, LOG_STATS => u32) -> c_int))?;
            check(call!(bpf_program__set_log_buf(picked => Handle,
                self.log.as_mut_ptr() => *mut u8, self.log.len() => usize) -> c_int))?;
            if call!(bpf_program__type(picked => Handle) -> c_int) != 0 {
                return Ok(());
            }
            let mut starts = section.rmatch_indices(['/', '_']).map(|(at, _)| &section[..at]);
            let known = starts.find_map(|start| types_of(start).transpose());
            let (program, attach) = known.context("libbpf does not know its section")??;
            check(call!(bpf_program__set_type(picked => Handle, program => c_int) -> c_int))?;
            check(call!(bpf_program__set_expected_attach_type(
                picked => Handle, attach => c_int) -> c_int))?;
        }
        Ok(())
    }

    /// Creates the maps and loads the programs.
    pub fn load(&mut self) -> Result<()> {
        // SAFETY: the types are those of <bpf/libbpf.h>, and the object is open.
        check(unsafe { call!(bpf_object__load(self.handle => Handle) -> c_int) })?;
        Ok(())
    }

    /// What the verifier said of the picked program.
    pub fn log(&self) -> String {
        CStr::from_bytes_until_nul(&self.log).unwrap_or_default().to_string_lossy().into()
    }

    fn close(&mut self) -> Result<()> {
        // SAFETY: the object is open, and is not used again.
        unsafe { call!(bpf_object__close(self.handle => Handle) -> ()) };
        Ok(())
    }
}

impl Drop for OpenObject {
    fn drop(&mut self) {
        // If this fails, the programs go when the process ends.
        let _ = self.close();
    }
}
