//! The few functions of LLVM's C interface that turn IR text into an object.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use kopsc_platform::Arch;
use libloading::Library;

use crate::Error;
use crate::target::{self, Target};

/// Any of LLVM's opaque references.
type Ref = *mut c_void;
type Text = *const c_char;
type Message = *mut c_char;

/// The oldest first, so that installing another LLVM does not change the output.
const VERSIONS: [u32; 4] = [19, 20, 21, 22];
/// Names the one version, or the file, to open.
const OVERRIDE: &str = "KOPSC_LLVM";

macro_rules! api {
    ($($name:ident($($arg:ty),*) $(-> $ret:ty)?;)*) => {
        #[allow(non_snake_case)]
        struct Api {
            $($name: unsafe extern "C" fn($($arg),*) $(-> $ret)?,)*
            /// Those that have been set up.
            targets: Vec<Arch>,
            library: Library,
        }

        impl Api {
            fn open(file: &OsStr) -> Result<Self, libloading::Error> {
                // SAFETY: the file is LLVM, whose initialisers are harmless. Each type is that of
                // the declaration in `llvm-c`, and `library` keeps the functions loaded.
                unsafe {
                    let library = Library::new(file)?;
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* targets: Vec::new(), library })
                }
            }
        }
    };
}

api! {
    LLVMParseCommandLineOptions(c_int, *const Text, Text);
    LLVMGetVersion(*mut c_uint, *mut c_uint, *mut c_uint);
    LLVMGetHostCPUName() -> Message;
    LLVMDisposeMessage(Message);
    LLVMContextCreate() -> Ref;
    LLVMContextDispose(Ref);
    LLVMCreateMemoryBufferWithMemoryRangeCopy(Text, usize, Text) -> Ref;
    LLVMGetBufferStart(Ref) -> Text;
    LLVMGetBufferSize(Ref) -> usize;
    LLVMDisposeMemoryBuffer(Ref);
    LLVMParseIRInContext(Ref, Ref, *mut Ref, *mut Message) -> c_int;
    LLVMVerifyModule(Ref, c_int, *mut Message) -> c_int;
    LLVMPrintModuleToString(Ref) -> Message;
    LLVMGetTargetFromTriple(Text, *mut Ref, *mut Message) -> c_int;
    LLVMCreateTargetMachine(Ref, Text, Text, Text, c_int, c_int, c_int) -> Ref;
    LLVMDisposeTargetMachine(Ref);
    LLVMTargetMachineEmitToMemoryBuffer(Ref, Ref, c_int, *mut Message, *mut Ref) -> c_int;
    LLVMCreatePassBuilderOptions() -> Ref;
    LLVMPassBuilderOptionsSetLoopVectorization(Ref, c_int);
    LLVMPassBuilderOptionsSetLoopInterleaving(Ref, c_int);
    LLVMDisposePassBuilderOptions(Ref);
    LLVMRunPasses(Ref, Text, Ref, Ref) -> Ref;
    LLVMGetErrorMessage(Ref) -> Message;
    LLVMDisposeErrorMessage(Message);
}

fn api() -> Result<&'static Api, Error> {
    static API: OnceLock<Result<Api, String>> = OnceLock::new();
    API.get_or_init(load).as_ref().map_err(|tried| Error::NoLlvm(tried.clone()))
}

/// Where the dynamic linker looks, and then where Debian, Fedora and Gentoo keep each version apart.
fn files(version: u32) -> impl Iterator<Item = OsString> {
    let name = format!("libLLVM.so.{version}.1");
    let folders = [
        format!("/usr/lib/llvm-{version}/lib"),
        format!("/usr/lib64/llvm{version}/lib64"),
        format!("/usr/lib/llvm/{version}/lib64"),
    ];
    let apart = folders.map(|folder| format!("{folder}/{name}"));
    [name, format!("libLLVM-{version}.so")].into_iter().chain(apart).map(OsString::from)
}

fn load() -> Result<Api, String> {
    let named = std::env::var_os(OVERRIDE).filter(|value| !value.is_empty());
    let candidates: Vec<_> = match &named {
        None => VERSIONS.into_iter().flat_map(files).collect(),
        Some(value) => match value.to_str().and_then(|text| text.parse().ok()) {
            Some(version) => files(version).collect(),
            None => vec![value.clone()],
        },
    };
    let is_known = |api: &Api| VERSIONS.contains(&api.version()[0]);
    let api = candidates.iter().find_map(|file| Api::open(file).ok().filter(is_known));
    let mut api = api.ok_or_else(|| match named {
        Some(value) => format!("{OVERRIDE} names `{}`", value.display()),
        None => format!("tried {} and its like", candidates[0].display()),
    })?;
    // SAFETY: this runs once, before any other call.
    unsafe { set_option(&api, target::COMMON_OPTION) };
    // SAFETY: likewise.
    api.targets = Arch::ALL.into_iter().filter(|&arch| unsafe { set_up(&api, arch) }).collect();
    Ok(api)
}

/// Returns whether this LLVM was built with the target.
///
/// # Safety
/// No other thread uses LLVM.
unsafe fn set_up(api: &Api, arch: Arch) -> bool {
    let name = match arch {
        Arch::X86_64 => "X86",
        Arch::Aarch64 => "AArch64",
    };
    // SAFETY: each of these functions takes and returns nothing, and the strings are static.
    unsafe {
        for part in ["TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"] {
            match api.library.get::<unsafe extern "C" fn()>(&*format!("LLVMInitialize{name}{part}"))
            {
                Ok(initialise) => initialise(),
                Err(_) => return false,
            }
        }
        target::options(arch).iter().for_each(|option| set_option(api, option));
    }
    true
}

/// # Safety
/// No other thread uses LLVM.
unsafe fn set_option(api: &Api, option: &'static CStr) {
    let words = [c"kopsc".as_ptr(), option.as_ptr()];
    // SAFETY: the strings are static.
    unsafe { (api.LLVMParseCommandLineOptions)(2, words.as_ptr(), c"".as_ptr()) }
}

/// Copies and frees a string that LLVM allocated.
///
/// # Safety
/// `message` is null, or a C string that `dispose` frees and that nothing else uses.
unsafe fn take(message: Message, dispose: unsafe extern "C" fn(Message)) -> String {
    if message.is_null() {
        return String::new();
    }
    // SAFETY: by this function's contract.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        dispose(message);
        text
    }
}

pub(crate) fn version() -> Result<[u32; 3], Error> {
    api().map(Api::version)
}

impl Api {
    fn version(&self) -> [u32; 3] {
        let [mut major, mut minor, mut patch] = [0; 3];
        // SAFETY: it writes three numbers.
        unsafe { (self.LLVMGetVersion)(&raw mut major, &raw mut minor, &raw mut patch) };
        [major, minor, patch]
    }

    /// Makes a call that returns true on failure and may leave a message.
    fn check(&self, call: impl FnOnce(*mut Message) -> c_int) -> Result<(), Error> {
        let mut message = null_mut();
        let failed = call(&raw mut message) != 0;
        // SAFETY: every such call leaves null or a message that its caller owns.
        let message = unsafe { take(message, self.LLVMDisposeMessage) };
        if failed { Err(Error::Llvm(message)) } else { Ok(()) }
    }
}

/// LLVM's name for the CPU that this runs on.
pub(crate) fn host_cpu() -> Result<String, Error> {
    let api = api()?;
    // SAFETY: the result is a message that the caller owns.
    Ok(unsafe { take((api.LLVMGetHostCPUName)(), api.LLVMDisposeMessage) })
}

fn c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|error| Error::Llvm(error.to_string()))
}

#[derive(Clone, Copy)]
pub(crate) enum FileType {
    Assembly = 0,
    Object = 1,
}

/// One valid module, in a context of its own, with the machine to compile it for.
pub(crate) struct Session {
    api: &'static Api,
    context: Ref,
    module: Ref,
    machine: Ref,
}

impl Session {
    pub fn new(target: &Target, ir: &str) -> Result<Self, Error> {
        const AGGRESSIVE: c_int = 3;
        const POSITION_INDEPENDENT: c_int = 2;
        const SMALL_CODE_MODEL: c_int = 3;
        const RETURN_STATUS: c_int = 2;
        let api = api()?;
        if !api.targets.contains(&target.arch) {
            return Err(Error::NoTarget(target.arch));
        }
        let (triple, cpu) = (c_string(&target.triple())?, c_string(target.cpu)?);
        let features = c_string(&target.features)?;
        // SAFETY: the strings outlive the calls. The parser takes over the buffer. A failure
        // returns before anything uses the reference that was not made.
        unsafe {
            let context = (api.LLVMContextCreate)();
            let mut session = Self { api, context, module: null_mut(), machine: null_mut() };
            let buffer = (api.LLVMCreateMemoryBufferWithMemoryRangeCopy)(
                ir.as_ptr().cast(),
                ir.len(),
                c"kopsc".as_ptr(),
            );
            api.check(|error| {
                (api.LLVMParseIRInContext)(context, buffer, &raw mut session.module, error)
            })?;
            api.check(|error| (api.LLVMVerifyModule)(session.module, RETURN_STATUS, error))?;
            let mut target = null_mut();
            api.check(|error| {
                (api.LLVMGetTargetFromTriple)(triple.as_ptr(), &raw mut target, error)
            })?;
            session.machine = (api.LLVMCreateTargetMachine)(
                target,
                triple.as_ptr(),
                cpu.as_ptr(),
                features.as_ptr(),
                AGGRESSIVE,
                POSITION_INDEPENDENT,
                SMALL_CODE_MODEL,
            );
            Ok(session)
        }
    }

    pub fn run_passes(&mut self, passes: &str) -> Result<(), Error> {
        let (api, passes) = (self.api, c_string(passes)?);
        // SAFETY: the module and the machine are live, and an error is consumed exactly once.
        unsafe {
            let options = (api.LLVMCreatePassBuilderOptions)();
            (api.LLVMPassBuilderOptionsSetLoopVectorization)(options, 0);
            (api.LLVMPassBuilderOptionsSetLoopInterleaving)(options, 0);
            let error = (api.LLVMRunPasses)(self.module, passes.as_ptr(), self.machine, options);
            (api.LLVMDisposePassBuilderOptions)(options);
            if error.is_null() {
                return Ok(());
            }
            Err(Error::Llvm(take((api.LLVMGetErrorMessage)(error), api.LLVMDisposeErrorMessage)))
        }
    }

    pub fn print(&self) -> String {
        // SAFETY: the module is live, and the result is a message that the caller owns.
        unsafe {
            take((self.api.LLVMPrintModuleToString)(self.module), self.api.LLVMDisposeMessage)
        }
    }

    /// Generating code changes the module, so it can be done only once.
    pub fn emit(self, file_type: FileType) -> Result<Vec<u8>, Error> {
        let (api, mut buffer) = (self.api, null_mut());
        // SAFETY: the module and the machine are live, and the bytes are copied before they are freed.
        unsafe {
            api.check(|error| {
                (api.LLVMTargetMachineEmitToMemoryBuffer)(
                    self.machine,
                    self.module,
                    file_type as c_int,
                    error,
                    &raw mut buffer,
                )
            })?;
            let (start, len) = ((api.LLVMGetBufferStart)(buffer), (api.LLVMGetBufferSize)(buffer));
            let bytes = std::slice::from_raw_parts(start.cast::<u8>(), len).to_vec();
            (api.LLVMDisposeMemoryBuffer)(buffer);
            Ok(bytes)
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the session owns both. The context frees its module, and a null machine is allowed.
        unsafe {
            (self.api.LLVMDisposeTargetMachine)(self.machine);
            (self.api.LLVMContextDispose)(self.context);
        }
    }
}
