//! Prints the module that it carries: `embedded-filter | sudo kopsc load /dev/stdin --pin DIR`.
//! A program that depends on the `kopsc` library gives the bytes to `kopsc::load::load` instead.

use std::io::{self, Write};

const MODULE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/filter.ko"));

fn main() -> io::Result<()> {
    io::stdout().write_all(MODULE)
}
