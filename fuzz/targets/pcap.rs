//! What `kopsc run` takes for `--pcap` and `--packet`.

#![no_main]

// The command's modules are in no library.
#[path = "../../crates/kopsc/src/cli/run/packets.rs"]
mod packets;

use kopsc_fuzz::{as_file, taken};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = as_file(bytes);
    taken(packets::read_capture(&path));
    taken(packets::read_packet(&path, None));
});
