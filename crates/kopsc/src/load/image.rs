//! Reads what the kernel's JIT made of a program.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use super::bpf::{self, Kind, get_info};
pub use super::bpf::{is_bpffs, program_by_id};

/// `struct bpf_prog_info`, as far as its line records.
#[derive(Default)]
#[repr(C)]
struct Info {
    type_id_and_tag: [u32; 4],
    code_len: u32,
    bytecode_len: u32,
    code: u64,
    bytecode_time_and_maps: [u64; 4],
    name: [u8; 16],
    ifindex: u32,
    flags: u32,
    namespace: [u64; 2],
    address_count: u32,
    size_count: u32,
    addresses: u64,
    sizes: u64,
    btf_id: u32,
    function_record_size: u32,
    functions: u64,
    function_count: u32,
    line_count: u32,
    lines: u64,
    line_addresses: u64,
    line_address_count: u32,
    line_record_size: u32,
    line_address_size: u32,
    tag_count: u32,
}

/// What the kernel tells of a program's machine code.
pub struct Image {
    /// At most 15 bytes of the program's name.
    pub name: String,
    pub is_offloaded: bool,
    /// The functions, end to end. There are none if the kernel hides them.
    pub code: Vec<u8>,
    /// Of each function.
    pub addresses: Vec<u64>,
    pub sizes: Vec<u32>,
    /// Each function's `struct bpf_func_info`.
    pub function_types: Vec<[u32; 2]>,
    /// Each `struct bpf_line_info`, and where its code starts.
    pub lines: Vec<[u32; 4]>,
    pub line_addresses: Vec<u64>,
    /// What those records refer to.
    pub btf: Vec<u8>,
}

/// The program that is pinned at a path, if anything is.
pub fn pinned_program(path: &Path) -> io::Result<Option<OwnedFd>> {
    let Some(fd) = bpf::pinned(path)? else { return Ok(None) };
    // The kernel would take the `Info` of a map or a link for a struct of another shape.
    match Kind::Program.is_of(&fd)? {
        true => Ok(Some(fd)),
        false => Err(io::Error::other("what is pinned there is not a program")),
    }
}

impl Image {
    /// `program` comes from [`program_by_id`] or [`pinned_program`].
    pub fn of(program: &OwnedFd) -> io::Result<Self> {
        let mut counts = Info::default();
        // SAFETY: all its sizes are zero, so the kernel follows no address.
        unsafe { get_info(program, &mut counts)? };
        let name = CStr::from_bytes_until_nul(&counts.name).unwrap_or_default();
        let mut image = Self {
            name: name.to_string_lossy().into(),
            is_offloaded: counts.ifindex != 0,
            code: vec![0; counts.code_len as usize],
            addresses: vec![0; counts.address_count as usize],
            sizes: vec![0; counts.size_count as usize],
            function_types: vec![[0; 2]; counts.function_count as usize],
            lines: vec![[0; 4]; counts.line_count as usize],
            line_addresses: vec![0; counts.line_address_count as usize],
            btf: btf(counts.btf_id)?,
        };
        let mut info = Info {
            code: image.code.as_mut_ptr() as u64,
            addresses: image.addresses.as_mut_ptr() as u64,
            sizes: image.sizes.as_mut_ptr() as u64,
            functions: image.function_types.as_mut_ptr() as u64,
            lines: image.lines.as_mut_ptr() as u64,
            line_addresses: image.line_addresses.as_mut_ptr() as u64,
            function_record_size: 8,
            line_record_size: 16,
            line_address_size: 8,
            bytecode_len: 0,
            bytecode_time_and_maps: [0; 4],
            tag_count: 0,
            ..counts
        };
        // SAFETY: each address has room for its count of records, and all other counts are zero.
        unsafe { get_info(program, &mut info)? };
        // This is how the kernel says that it will not show addresses.
        if info.code == 0 || info.addresses == 0 {
            image.code.clear();
        }
        Ok(image)
    }
}

/// Nothing if there is none, or if it takes more privilege than a pinned program does.
fn btf(id: u32) -> io::Result<Vec<u8>> {
    let Ok(Some(btf)) = Kind::Btf.by_id(id) else { return Ok(Vec::new()) };
    bpf::btf_data(&btf)
}
