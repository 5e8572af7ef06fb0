//! As much of rtnetlink as listing and changing attachments takes.

use std::fs::File;
use std::io::{self, Read, Write};

use super::namespaces::Namespace;
use super::sys;

const HEADER_BYTES: usize = 16;
/// The kernel sends no more at once, unless one message needs it.
const BUFFER_BYTES: usize = 1 << 16;
const ERROR: u16 = 2;
const DONE: u16 = 3;
const REQUEST: u16 = 1;
const ACKNOWLEDGE: u16 = 4;
const DUMP: u16 = 0x300;
const NESTED: u16 = 0x8000;

/// The 32-bit word at an offset, or 0.
pub fn word(bytes: &[u8], offset: usize) -> u32 {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |&word| u32::from_ne_bytes(word))
}

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn nest(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &attributes.concat())
}

/// A run of attributes. One that is absent reads as empty.
#[derive(Clone, Copy)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    pub fn after(header_bytes: usize, message: &'a [u8]) -> Self {
        Self(message.get(header_bytes..).unwrap_or_default())
    }

    pub fn iter(mut self) -> impl Iterator<Item = (u16, Self)> {
        std::iter::from_fn(move || {
            let &[a, b, c, d] = self.0.first_chunk()?;
            let length = usize::from(u16::from_ne_bytes([a, b]));
            let value = self.0.get(4..length)?;
            self = Self::after(length.next_multiple_of(4), self.0);
            Some((u16::from_ne_bytes([c, d]) & !NESTED, Self(value)))
        })
    }

    pub fn get(self, kind: u16) -> Self {
        self.iter().find(|found| found.0 == kind).map_or(Self(&[]), |found| found.1)
    }

    pub fn number(self, kind: u16) -> u32 {
        word(self.get(kind).0, 0)
    }

    pub fn text(self, kind: u16) -> String {
        String::from_utf8_lossy(self.get(kind).0).trim_end_matches('\0').into()
    }

    /// Those of some kinds, to send back as they are.
    pub fn copy(self, kinds: &[u16]) -> Vec<u8> {
        let wanted = self.iter().filter(|found| kinds.contains(&found.0));
        wanted.flat_map(|(kind, value)| attribute(kind, value.0)).collect()
    }
}

pub struct Netlink(File);

impl Netlink {
    pub fn open(namespace: &Namespace) -> io::Result<Self> {
        namespace.enter(sys::route_socket).map(|socket| Self(socket.into()))
    }

    pub fn dump(&self, kind: u16, body: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        self.exchange(kind, DUMP, body)
    }

    pub fn change(&self, kind: u16, flags: u16, body: &[u8]) -> io::Result<()> {
        self.exchange(kind, flags | ACKNOWLEDGE, body).map(drop)
    }

    fn exchange(&self, kind: u16, flags: u16, body: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let length = (HEADER_BYTES + body.len()) as u32;
        let header = words(&[length, u32::from(kind) | u32::from(flags | REQUEST) << 16, 1, 0]);
        (&self.0).write_all(&[&header, body].concat())?;
        let (mut buffer, mut bodies) = (vec![0; BUFFER_BYTES], Vec::new());
        loop {
            let received = (&self.0).read(&mut buffer)?;
            let mut rest = &buffer[..received];
            while !rest.is_empty() {
                let length = word(rest, 0) as usize;
                let body = rest.get(HEADER_BYTES..length).ok_or(io::ErrorKind::InvalidData)?;
                match (word(rest, 4) as u16, word(body, 0) as i32) {
                    (ERROR | DONE, 0..) => return Ok(bodies),
                    (ERROR | DONE, code) => {
                        return Err(io::Error::from_raw_os_error(code.wrapping_neg()));
                    }
                    _ => bodies.push(body.to_vec()),
                }
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}
