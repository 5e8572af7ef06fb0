//! The commands of `bpf(2)` that loading needs. Each struct is the start of one member of
//! `union bpf_attr`, with no padding; the kernel takes the rest to be zero.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use kopsc_btf::TypeId;
use kopsc_isa::Slot;
use kopsc_platform::{Hook, MapDef};

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const PROG_LOAD: i32 = 5;
const OBJ_PIN: i32 = 6;
const OBJ_GET: i32 = 7;
const PROG_GET_FD_BY_ID: i32 = 13;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const BTF_LOAD: i32 = 18;
pub const BTF_GET_FD_BY_ID: i32 = 19;
const MAP_FREEZE: i32 = 22;
const BTF_GET_NEXT_ID: i32 = 23;
const PROG_BIND_MAP: i32 = 35;

/// # Safety
///
/// Each address in `attr` must be valid for what the command does with it.
unsafe fn bpf<T>(command: i32, attr: &mut T) -> io::Result<RawFd> {
    // SAFETY: the kernel stays within `attr`, and the caller vouches for what that points to.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attr as *mut T, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as RawFd),
    }
}

/// # Safety
///
/// As for [`bpf`], and the command must return a new descriptor.
unsafe fn open<T>(command: i32, attr: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: nothing else owns a new descriptor.
    unsafe { bpf(command, attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// For commands whose arguments are only descriptors and numbers.
fn plain(command: i32, mut words: [u32; 3]) -> io::Result<(RawFd, [u32; 3])> {
    // SAFETY: none of the commands that this file passes here takes an address.
    unsafe { bpf(command, &mut words).map(|result| (result, words)) }
}

pub fn by_id(command: i32, id: u32) -> io::Result<Option<OwnedFd>> {
    // SAFETY: these commands take no address, and return a descriptor.
    absent_is_none(unsafe { open(command, &mut [id]) })
}

fn absent_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn raw(fd: &OwnedFd) -> u32 {
    fd.as_raw_fd() as u32
}

/// As much of a name as the kernel keeps, in the characters that it allows.
fn short_name(name: &str) -> [u8; 16] {
    let mut short = [0; 16];
    for (out, byte) in short[..15].iter_mut().zip(name.bytes()) {
        *out = if byte.is_ascii_alphanumeric() || byte == b'.' { byte } else { b'_' };
    }
    short
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the data's address, no log, and the data's size.
    unsafe { open(BTF_LOAD, &mut [btf.as_ptr() as u64, 0, u64::from(btf.len() as u32)]) }
}

/// The BTF of a module that is in the kernel.
pub fn module_btf(module: &str) -> io::Result<Option<OwnedFd>> {
    #[derive(Default)]
    #[repr(C)]
    struct Info {
        data: u64,
        size_and_id: [u32; 2],
        name: u64,
        name_len: u32,
        is_kernel: u32,
    }
    let mut id = 0;
    while let Some((_, [_, next, _])) = absent_is_none(plain(BTF_GET_NEXT_ID, [id, 0, 0]))? {
        id = next;
        let Some(btf) = by_id(BTF_GET_FD_BY_ID, id)? else { continue };
        let mut name = [0u8; 256];
        let mut info = Info { name: name.as_mut_ptr() as u64, name_len: 256, ..Info::default() };
        // SAFETY: the only address is that of `name`, with its size.
        unsafe { get_info(&btf, &mut info)? };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        if info.is_kernel != 0 && name.to_bytes() == module.as_bytes() {
            return Ok(Some(btf));
        }
    }
    Ok(None)
}

/// # Safety
///
/// `info` must be plain data, and any address in it valid for the size that goes with it.
pub unsafe fn get_info<T>(fd: &OwnedFd, info: &mut T) -> io::Result<()> {
    let fd_and_size = u64::from(raw(fd)) | (size_of::<T>() as u64) << 32;
    // SAFETY: `info` has the size given.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut [fd_and_size, info as *mut T as u64]).map(drop) }
}

/// The type and the id of a program or a map.
pub fn type_and_id(fd: &OwnedFd) -> io::Result<(u32, u32)> {
    let mut info = [0u32; 2];
    // SAFETY: for no kind of object does the kernel follow an address without a size after it.
    unsafe { get_info(fd, &mut info)? };
    Ok(info.into())
}

/// The BTF of a map, and the types of its keys and values.
pub type MapTypes<'a> = (&'a OwnedFd, TypeId, TypeId);

/// A map, with the definition that it was created by.
pub struct Map {
    pub fd: OwnedFd,
    def: MapDef,
}

impl Map {
    pub fn create(name: &str, def: &MapDef, types: Option<MapTypes>) -> io::Result<Self> {
        #[derive(Default)]
        #[repr(C)]
        struct Attr {
            shape: [u32; 5],
            inner_map_and_node: [u32; 2],
            name: [u8; 16],
            ifindex: u32,
            types: [u32; 3],
            vmlinux_type: u32,
            extra: u64,
        }
        let mut attr = Attr {
            shape: [def.map_type.0, def.key_size, def.value_size, def.max_entries, def.flags],
            name: short_name(name),
            types: types.map_or([0; 3], |(btf, key, value)| [raw(btf), key.0, value.0]),
            extra: def.extra,
            ..Attr::default()
        };
        // SAFETY: there is no address in `attr`.
        Ok(Self { fd: unsafe { open(MAP_CREATE, &mut attr)? }, def: def.clone() })
    }

    /// Sets the first value of a plain array.
    pub fn set_first(&self, value: &[u8]) -> io::Result<()> {
        let is_array = self.def.map_type == kopsc_platform::MapType::ARRAY;
        if !is_array || value.len() != self.def.value_size as usize {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let key = 0u32;
        let mut attr = [raw(&self.fd).into(), &raw const key as u64, value.as_ptr() as u64];
        // SAFETY: an array's keys have four bytes, and `value` has the size of its values.
        unsafe { bpf(MAP_UPDATE_ELEM, &mut attr).map(drop) }
    }

    pub fn freeze(&self) -> io::Result<()> {
        plain(MAP_FREEZE, [raw(&self.fd), 0, 0]).map(drop)
    }

    /// Lists the map among a program's.
    pub fn bind_to(&self, program: &OwnedFd) -> io::Result<()> {
        plain(PROG_BIND_MAP, [raw(program), raw(&self.fd), 0]).map(drop)
    }
}

/// A program to load.
pub struct Program<'a> {
    pub name: &'a str,
    pub hook: Hook,
    pub flags: u32,
    pub license: &'a CStr,
    pub slots: &'a [Slot],
    /// The maps and the BTF that the instructions name by index.
    pub descriptors: &'a [&'a OwnedFd],
}

impl Program<'_> {
    pub fn load(&self) -> io::Result<OwnedFd> {
        #[derive(Default)]
        #[repr(C)]
        struct Attr {
            program_type: u32,
            slot_count: u32,
            slots: u64,
            license: u64,
            log_and_version: [u32; 5],
            flags: u32,
            name: [u8; 16],
            ifindex: u32,
            attach_type: u32,
            types_and_target: [u32; 12],
            descriptors: u64,
        }
        let slots: Vec<[u8; 8]> = self.slots.iter().map(|slot| slot.to_le_bytes()).collect();
        let descriptors: Vec<u32> = self.descriptors.iter().copied().map(raw).collect();
        let mut attr = Attr {
            program_type: self.hook.program_type as u32,
            slot_count: slots.len() as u32,
            slots: slots.as_ptr() as u64,
            license: self.license.as_ptr() as u64,
            flags: self.flags,
            name: short_name(self.name),
            attach_type: self.hook.attach_type(),
            descriptors: descriptors.as_ptr() as u64,
            ..Attr::default()
        };
        // SAFETY: the kernel only reads through these addresses, which outlive the call.
        unsafe { open(PROG_LOAD, &mut attr) }
    }
}

/// The program with this id, if it still exists.
pub fn program_by_id(id: u32) -> io::Result<Option<OwnedFd>> {
    by_id(PROG_GET_FD_BY_ID, id)
}

pub fn pin(fd: &OwnedFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path ends with a NUL.
    unsafe { bpf(OBJ_PIN, &mut [path.as_ptr() as u64, raw(fd).into()]).map(drop) }
}

/// What is pinned at a path, if anything.
pub fn pinned(path: &Path) -> io::Result<Option<OwnedFd>> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path ends with a NUL.
    absent_is_none(unsafe { open(OBJ_GET, &mut [path.as_ptr() as u64]) })
}

/// Whether a path lies in a BPF file system.
pub fn is_bpffs(path: &Path) -> io::Result<bool> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut facts = std::mem::MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the path ends with a NUL, and `facts` is filled if the call succeeds.
    unsafe {
        match libc::statfs(path.as_ptr(), facts.as_mut_ptr()) {
            0 => Ok(facts.assume_init().f_type == libc::BPF_FS_MAGIC),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
