//! The few functions of Z3's C interface that run SMT-LIB text.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsString, c_char, c_void};
use std::sync::OnceLock;

use libloading::Library;

use crate::Error;

/// Names another file to open.
const OVERRIDE: &str = "KOPSC_Z3";
const FILES: [&str; 2] = ["libz3.so.4", "libz3.so"];

type Ref = *mut c_void;

struct Api {
    make_config: unsafe extern "C" fn() -> Ref,
    delete_config: unsafe extern "C" fn(Ref),
    make_context: unsafe extern "C" fn(Ref) -> Ref,
    delete_context: unsafe extern "C" fn(Ref),
    set_error_handler: unsafe extern "C" fn(Ref, *const c_void),
    evaluate: unsafe extern "C" fn(Ref, *const c_char) -> *const c_char,
    _library: Library,
}

impl Api {
    fn open(file: &OsString) -> Result<Self, libloading::Error> {
        // SAFETY: the file is Z3, whose initialisers are harmless. Each type is that of the
        // declaration in `z3_api.h`, and `_library` keeps the functions loaded.
        unsafe {
            let library = Library::new(file)?;
            Ok(Self {
                make_config: *library.get("Z3_mk_config")?,
                delete_config: *library.get("Z3_del_config")?,
                make_context: *library.get("Z3_mk_context")?,
                delete_context: *library.get("Z3_del_context")?,
                set_error_handler: *library.get("Z3_set_error_handler")?,
                evaluate: *library.get("Z3_eval_smtlib2_string")?,
                _library: library,
            })
        }
    }

    fn get() -> Result<&'static Self, Error> {
        static API: OnceLock<Result<Api, Error>> = OnceLock::new();
        let open = || {
            let named = std::env::var_os(OVERRIDE).filter(|file| !file.is_empty());
            let files = named.map_or_else(|| FILES.map(OsString::from).into(), |file| vec![file]);
            let found = files.iter().find_map(|file| Self::open(file).ok());
            found.ok_or_else(|| Error::Missing(format!("no usable `{}`", files[0].display())))
        };
        API.get_or_init(open).as_ref().map_err(Clone::clone)
    }
}

/// One of Z3's contexts. Its state lasts from one text to the next.
pub(crate) struct Context {
    api: &'static Api,
    raw: Ref,
}

impl Context {
    pub fn ensure_available() -> Result<(), Error> {
        Api::get().map(drop)
    }

    pub fn new() -> Result<Self, Error> {
        let api = Api::get()?;
        // SAFETY: each call takes what the one before made. With no handler, an error is part of
        // the answer and does not end the process.
        unsafe {
            let config = (api.make_config)();
            let raw = (api.make_context)(config);
            (api.delete_config)(config);
            if raw.is_null() {
                return Err(Error::Answer("no context".into()));
            }
            (api.set_error_handler)(raw, std::ptr::null());
            Ok(Self { api, raw })
        }
    }

    /// Runs commands, and returns what they print.
    pub fn run(&mut self, commands: &str) -> Result<String, Error> {
        let commands = CString::new(commands).map_err(|error| Error::Answer(error.to_string()))?;
        // SAFETY: the context is alive. The answer is a C string that lasts until the next call.
        unsafe {
            let answer = (self.api.evaluate)(self.raw, commands.as_ptr());
            if answer.is_null() {
                return Err(Error::Answer("none".into()));
            }
            Ok(CStr::from_ptr(answer).to_string_lossy().into())
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is alive, and is not used again.
        unsafe { (self.api.delete_context)(self.raw) }
    }
}
