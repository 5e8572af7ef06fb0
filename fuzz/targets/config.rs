//! `kopsc.toml`, in any encoding.

#![no_main]

// The command's modules are in no library.
#[allow(dead_code)]
#[path = "../../crates/kopsc/src/cli"]
mod cli {
    pub mod config;
    mod levels;
    mod numbers;
    mod paths;
    mod text_file;
    mod types;
}

use std::hint::black_box;

use kopsc_fuzz::{as_file, taken};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let args = cli::config::ConfigArgs { config: Some(as_file(bytes)), no_config: false };
    if let Some(config) = taken(args.load()) {
        black_box(config.excludes("vendor/build/prog.tmp.o".as_ref()));
    }
});
