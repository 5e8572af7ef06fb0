//! `bpf_trace_printk` and its formats.

use std::io::Read;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use super::{bytes, status};
use crate::{Errno, Machine};

/// The most bytes of one `%s`, and the widest field.
const MAX_FIELD: usize = 512;

/// Reads a byte at any address that a program gives, if it can be read.
type Peek<'a> = &'a dyn Fn(u64) -> Option<u8>;

helpers! {
    fn trace_printk(machine, format, size, first, second, third) {
        // SAFETY: the helpers' contract.
        let format = unsafe { bytes(format, size as u32) };
        let message = message(format, [first, second, third], &peek_host);
        emit(machine, message)
    }
}

/// The verifier knows nothing of the operand of a `%s`, so the kernel must read it for us. A pipe
/// makes it do so also where `process_vm_readv` is missing, as it is under QEMU.
fn peek_host(address: u64) -> Option<u8> {
    let (mut reader, writer) = std::io::pipe().ok()?;
    // SAFETY: nothing is changed, and a bad address gives an error.
    let count = unsafe { libc::write(writer.as_raw_fd(), address as *const _, 1) };
    let mut byte = [0];
    (count == 1 && reader.read_exact(&mut byte).is_ok()).then_some(byte[0])
}

/// Sends a message on, and gives the helper's `r0`. `None` stands for a bad format.
pub(crate) fn emit(machine: &mut Machine, message: Option<Vec<u8>>) -> u64 {
    let Some(message) = message else { return status(Err(Errno::EINVAL)) };
    let line = message.strip_suffix(b"\n").unwrap_or(&message);
    (machine.trace)(&String::from_utf8_lossy(line));
    message.len() as u64
}

/// The formatted message, if Linux takes the format.
pub(crate) fn message(format: &[u8], args: [u64; 3], peek: Peek) -> Option<Vec<u8>> {
    let format = &format[..format.iter().position(|&byte| byte == 0)?];
    if !format.iter().all(|byte| matches!(byte, b'\t'..=b'\r' | b' '..=b'~')) {
        return None;
    }
    let (mut rest, mut args, mut out) =
        (str::from_utf8(format).ok()?, args.into_iter(), Vec::new());
    while let Some((text, after)) = rest.split_once('%') {
        out.extend(text.bytes());
        if let Some(after) = after.strip_prefix('%') {
            out.push(b'%');
            rest = after;
            continue;
        }
        let (flags, after) = split(after, |c| "0+- ".contains(c));
        let (width, after) = split(after, |c| c.is_ascii_digit());
        let width = if width.is_empty() { 0 } else { width.parse().unwrap_or(MAX_FIELD) };
        let field;
        (field, rest) = convert(after, args.next()?, peek)?;
        out.extend(field.padded(flags, width.min(MAX_FIELD)));
    }
    out.extend(rest.bytes());
    Some(out)
}

fn split(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

enum Field {
    Text(Vec<u8>),
    Unsigned(String),
    Signed(i64),
}

/// Formats one operand by the conversion that `format` starts with, and returns what follows it.
fn convert<'a>(format: &'a str, arg: u64, peek: Peek) -> Option<(Field, &'a str)> {
    let ends_word = |rest: &str| !rest.starts_with(|c: char| c.is_ascii_alphanumeric());
    let string = || {
        let bytes = (0..MAX_FIELD as u64 - 1).map_while(|i| peek(arg.wrapping_add(i)));
        Field::Text(bytes.take_while(|&byte| byte != 0).collect())
    };
    let pointer = || Field::Text(format!("{arg:016x}").into());
    let (field, length) = match *format.as_bytes() {
        [b's', ..] if ends_word(&format[1..]) => (string(), 1),
        [b'p', b'k' | b'u', b's', ..] => (string(), 3),
        [b'p', style @ (b'i' | b'I'), version @ (b'4' | b'6'), ..] => {
            let octets = std::array::from_fn(|i| peek(arg.wrapping_add(i as u64)).unwrap_or(0));
            let is_short = format.as_bytes().get(1..4) == Some(b"I6c");
            (Field::Text(ip_address(style, version, is_short, octets).into()), 3)
        }
        [b'p', b'K' | b'x' | b's' | b'S' | b'B', ..] => (pointer(), 2),
        [b'p', ..] if ends_word(&format[1..]) => (pointer(), 1),
        [b'c', ..] => (Field::Text(vec![arg as u8]), 1),
        [b'l', b'l', kind, ..] => (integer(kind, arg, arg as i64)?, 3),
        [b'l', kind, ..] => (integer(kind, arg, arg as i64)?, 2),
        [kind, ..] => (integer(kind, (arg as u32).into(), (arg as i32).into())?, 1),
        [] => return None,
    };
    // Letters and digits after a `%p` belong to it.
    let is_pointer = format.starts_with('p');
    Some((field, split(&format[length..], |c| is_pointer && c.is_ascii_alphanumeric()).1))
}

fn integer(kind: u8, unsigned: u64, signed: i64) -> Option<Field> {
    Some(match kind {
        b'd' | b'i' => Field::Signed(signed),
        b'u' => Field::Unsigned(unsigned.to_string()),
        b'x' => Field::Unsigned(format!("{unsigned:x}")),
        b'X' => Field::Unsigned(format!("{unsigned:X}")),
        _ => return None,
    })
}

fn ip_address(style: u8, version: u8, is_short: bool, octets: [u8; 16]) -> String {
    let ([a, b, c, d, ..], long) = (octets, Ipv6Addr::from(octets));
    let groups = long.segments().map(|group| format!("{group:04x}"));
    match (style, version) {
        (b'I', b'4') => Ipv4Addr::new(a, b, c, d).to_string(),
        (_, b'4') => format!("{a:03}.{b:03}.{c:03}.{d:03}"),
        _ if is_short => long.to_string(),
        (b'I', _) => groups.join(":"),
        _ => groups.concat(),
    }
}

impl Field {
    fn padded(self, flags: &str, width: usize) -> Vec<u8> {
        let has_zeros = flags.contains('0') && !matches!(self, Self::Text(_));
        let plus = ["+", " "].into_iter().find(|sign| flags.contains(sign)).unwrap_or("");
        let (sign, body) = match self {
            Self::Text(text) => ("", text),
            Self::Unsigned(digits) => ("", digits.into()),
            Self::Signed(n) => {
                (if n < 0 { "-" } else { plus }, n.unsigned_abs().to_string().into())
            }
        };
        let (sign, gap) = (sign.as_bytes(), width.saturating_sub(sign.len() + body.len()));
        match (flags.contains('-'), has_zeros) {
            (true, _) => [sign, &body, &b" ".repeat(gap)].concat(),
            (false, true) => [sign, &b"0".repeat(gap), &body].concat(),
            (false, false) => [&b" ".repeat(gap), sign, &body].concat(),
        }
    }
}

#[cfg(test)]
mod tests {
    fn print(format: &str, args: [u64; 3]) -> Option<String> {
        let peek = |address: u64| b"hi\0\x0a\0\0\x01".get(address as usize).copied();
        let message = super::message(format!("{format}\0").as_bytes(), args, &peek)?;
        String::from_utf8(message).ok()
    }

    #[test]
    fn conversions() {
        let cases = [
            ("%d %u %llx", [u64::MAX; 3], "-1 4294967295 ffffffffffffffff"),
            ("%05d|%-4x|%+3ld", [-42_i64 as u64, 255, 7], "-0042|ff  | +7"),
            ("%s,%4s,%s.", [0, 0, 99], "hi,  hi,."),
            ("%pI4 %pi4 100%% %c", [3, 3, 65], "10.0.0.1 010.000.000.001 100% A"),
            ("%pI6c", [3, 0, 0], "a00:1::"),
        ];
        for (format, args, expected) in cases {
            assert_eq!(print(format, args).as_deref(), Some(expected));
        }
    }

    #[test]
    fn bad_formats() {
        for format in ["%d%d%d%d", "%f", "%", "%sx", "%pM", "%llld", "\x1b[2J", "é"] {
            assert_eq!(print(format, [0; 3]), None, "{format:?}");
        }
        assert_eq!(super::message(b"no end", [0; 3], &|_| None), None);
    }
}
