//! Runs bare ARM64 code under `qemu-aarch64`.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

/// Where the code is.
pub const CODE: u64 = 0x101_0000;
/// Where the data is.
pub const DATA: u64 = 0x1000_0000;
const PAGE: u64 = 0x1_0000;

/// Calls the start of `code` with the address of `data`, and returns what that holds afterwards.
pub fn run(code: &[u8], data: &[u8]) -> Vec<u8> {
    let mov = |rd: u32, value: u64| {
        let [low, high] = [value as u32 & 0xffff, value as u32 >> 16];
        [0x5280_0000 | low << 5 | rd, 0x72a0_0000 | high << 5 | rd]
    };
    let (svc, write, exit) = (0xd400_0001, 64, 93);
    let start: &[&[u32]] = &[
        &mov(0, DATA),
        &mov(16, CODE),
        // `blr x16`.
        &[0xd63f_0200],
        &[mov(0, 1), mov(1, DATA), mov(2, data.len() as u64), mov(8, write)].concat(),
        &[svc],
        &[mov(0, 0), mov(8, exit)].concat(),
        &[svc],
    ];
    let data_offset = (PAGE + code.len() as u64).next_multiple_of(PAGE);
    // An executable for ARM64 with two segments, of which the first starts with these headers.
    let (header, segments) = ([0x1_0102_464c_457f, 0, 0x1_00b7_0002], 2);
    let headers: [&[u64]; 4] = [
        &header,
        &[CODE - PAGE + 64 + 56 * segments, 64, 0, 56 << 48 | 64 << 32, segments],
        &[5 << 32 | 1, 0, CODE - PAGE, 0, data_offset, data_offset, PAGE],
        &[6 << 32 | 1, data_offset, DATA, 0, data.len() as u64, data.len() as u64, PAGE],
    ];
    let mut image: Vec<u8> = headers.concat().into_iter().flat_map(u64::to_le_bytes).collect();
    image.extend(start.concat().into_iter().flat_map(u32::to_le_bytes));
    for (offset, bytes) in [(PAGE, code), (data_offset, data)] {
        image.resize(offset as usize, 0);
        image.extend(bytes);
    }
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&image).unwrap();
    file.as_file().set_permissions(PermissionsExt::from_mode(0o700)).unwrap();
    let mut qemu = Command::new("qemu-aarch64");
    let output = qemu.args(["-cpu", "max,pauth-impdef=on"]).arg(file.path()).output();
    let output = output.expect("`make test` installs qemu-user");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(output.stdout.len(), data.len());
    output.stdout
}
