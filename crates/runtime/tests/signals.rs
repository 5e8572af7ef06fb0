//! Faults and polls of native code. The handlers are the process's, so this file has its own.

#![cfg(target_arch = "x86_64")]
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use kopsc_elf::{FaultSite, Native, NativeFunction, Object, Reloc, RelocKind, Target};
use kopsc_isa::MapId;
use kopsc_platform::cancel::Service;
use kopsc_platform::{Import, helpers};
use kopsc_runtime::{Image, Machine};

static FOREIGN_FAULTS: AtomicUsize = AtomicUsize::new(0);

/// The handler of a program that embeds the runtime. It gives the page memory.
extern "C" fn repair(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    FOREIGN_FAULTS.fetch_add(1, SeqCst);
    // SAFETY: the kernel passes the information, and the page is reserved for a test.
    unsafe { libc::mprotect((*info).si_addr(), 1, libc::PROT_READ) };
}

/// Each piece is some instructions, and what the four bytes after them refer to.
fn load(pieces: &[(&[u8], Option<Import>)], faults: &[FaultSite]) -> (Image, Machine) {
    static FIRST: Once = Once::new();
    // SAFETY: zeros are a valid action, and the handler is async-signal-safe.
    FIRST.call_once(|| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (repair as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSEGV, &action, ptr::null_mut());
    });
    let mut native = Native { faults: faults.into(), ..Native::default() };
    for &(code, import) in pieces {
        native.text.extend(code);
        if let Some(target) = import.map(Target::Import) {
            let offset = native.text.len() as u32;
            native.relocs.push(Reloc { offset, kind: RelocKind::Relative32, target, addend: -4 });
            native.text.extend([0; 4]);
        }
    }
    let (name, size) = ("prog".to_owned(), native.text.len() as u32);
    native.functions.push(NativeFunction { entry_of: Some(name.clone()), name, offset: 0, size });
    let machine = Machine::new(&Object::from_text("test", ".heap\nexit").unwrap()).unwrap();
    // SAFETY: each test's code keeps to the contract of `Import`.
    (unsafe { Image::load(&native, &machine) }.unwrap(), machine)
}

/// Loads the heap's word at `offset`, and returns `fixed` at its fixup.
fn loader(offset: u32, fixed: u8, has_entry: bool) -> (Image, Machine) {
    let code = [&[0x48, 0x8b, 0x80], &offset.to_le_bytes()[..], &[0xc3, 0x6a, fixed, 0x58, 0xc3]];
    // mov STORAGE, %rax; mov offset(%rax), %rax; ret; push $fixed; pop %rax; ret
    let storage = Some(Import::Storage(MapId(0)));
    let site = FaultSite { offset: if has_entry { 7 } else { 0 }, fixup: 15 };
    load(&[(&[0x48, 0x8b, 0x05], storage), (&code.concat(), None)], &[site])
}

#[test]
fn each_fault_goes_to_the_fixup_of_its_own_image() {
    thread::scope(|scope| {
        for number in 0..4 {
            scope.spawn(move || {
                let mut both = [1, 2].map(|image| (loader(0, 2 * number + image, true), image));
                for _ in 0..500 {
                    for ((image, machine), which) in &mut both {
                        assert_eq!(
                            image.run("prog", machine).unwrap(),
                            u64::from(2 * number + *which)
                        );
                    }
                }
            });
        }
    });
}

#[test]
fn any_other_fault_goes_to_the_handler_before() {
    let (image, mut machine) = loader(0, 9, false);
    assert_eq!((image.run("prog", &mut machine).unwrap(), FOREIGN_FAULTS.load(SeqCst)), (0, 1));
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the page is new, and `repair` makes it readable.
    unsafe { libc::mmap(ptr::null_mut(), 1, 0, flags, -1, 0).cast::<u8>().read_volatile() };
    assert_eq!(FOREIGN_FAULTS.load(SeqCst), 2);
}

#[test]
fn a_trap_comes_and_goes() {
    let (mut image, mut machine) = loader(1 << 16, 9, true);
    let magic = u64::from_le_bytes(*b"KFLEXHP1");
    for (site, expected) in [(None, magic), (Some(0), 9), (Some(0), 9), (None, magic)] {
        image.trap(site).unwrap();
        assert_eq!(image.run("prog", &mut machine).unwrap(), expected);
    }
    assert!(image.trap(Some(1)).is_err());
}

#[test]
fn a_release_of_what_is_not_held_is_an_error() {
    for (helper, what) in [(helpers::SK_RELEASE, "socket"), (helpers::SPIN_UNLOCK, "spin lock")] {
        let (image, mut machine) =
            load(&[(&[0xe8], Some(Import::Helper(0, helper))), (&[0xc3], None)], &[]);
        let error = image.run("prog", &mut machine).unwrap_err().to_string();
        assert!(error.contains(&format!("released a {what} that it does not hold")), "{error}");
    }
}

fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn only_processor_time_counts() {
    const LIMIT: Duration = Duration::from_millis(20);
    let (image, mut machine) = load(
        &[
            // push $0 (the format); push $0 (the deadline); push $0
            (&[0x6a, 0, 0x6a, 0, 0x6a, 0], None),
            // again: lea 16(%rsp), %rdi; push $1; pop %rsi; call
            (
                &[0x48, 0x8d, 0x7c, 0x24, 16, 0x6a, 1, 0x5e, 0xe8],
                Some(Import::Helper(0, helpers::TRACE_PRINTK)),
            ),
            // mov %rsp, %rsi; call
            (&[0x48, 0x89, 0xe6, 0xe8], Some(Import::Service(Service::Poll))),
            // test %rax, %rax; jns again; add $24, %rsp; ret
            (&[0x48, 0x85, 0xc0, 0x79, -26_i8 as u8, 0x48, 0x83, 0xc4, 24, 0xc3], None),
        ],
        &[],
    );
    let mut naps = 0..4;
    machine.on_trace(move |_| naps.next().into_iter().for_each(|_| thread::sleep(2 * LIMIT)));
    machine.set_time_limit(LIMIT);
    let before = (Instant::now(), processor_time());
    image.run("prog", &mut machine).unwrap();
    assert!(before.0.elapsed() >= 9 * LIMIT && processor_time() - before.1 >= LIMIT);
}
