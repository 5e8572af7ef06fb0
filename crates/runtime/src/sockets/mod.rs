//! The sockets that a program can look up.

mod sock;

use std::io;
use std::str::FromStr;

use kopsc_platform::Layouts;

pub(crate) use self::sock::*;
use crate::context::room_for_any_struct;
use crate::pages::Pages;

/// The sizes of the two forms of `struct bpf_sock_tuple`. Each ends with the destination's port.
const TUPLE_SIZES: [usize; 2] = [12, 36];

/// A transport protocol, by its number in an IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Protocol {
    Tcp = 6,
    Udp = 17,
}

/// A socket that listens on every address of IPv4 and IPv6. Its text is `udp:PORT` or `tcp:PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Socket {
    pub protocol: Protocol,
    pub port: u16,
}

/// Text that names no [`Socket`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a socket is `udp:PORT` or `tcp:PORT`, with a port from 1 to 65535")]
pub struct BadSocket;

impl FromStr for Socket {
    type Err = BadSocket;

    fn from_str(text: &str) -> Result<Self, BadSocket> {
        let (protocol, port) = match text.split_once(':') {
            Some(("tcp", port)) => (Protocol::Tcp, port),
            Some(("udp", port)) => (Protocol::Udp, port),
            _ => return Err(BadSocket),
        };
        Ok(Self { protocol, port: port.parse().ok().filter(|&port| port != 0).ok_or(BadSocket)? })
    }
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub socket: Socket,
    /// The kernel's `struct sock`.
    memory: Pages,
    /// How often the current run holds it.
    references: u64,
}

impl Entry {
    /// Takes a reference, and returns its address.
    pub fn acquire(&mut self) -> u64 {
        self.references += 1;
        self.memory.at(0) as u64
    }
}

#[derive(Debug, Default)]
pub(crate) struct Sockets(Vec<Entry>);

impl Sockets {
    pub fn add(&mut self, socket: Socket, layouts: &Layouts) -> io::Result<()> {
        if self.0.iter().all(|entry| entry.socket != socket) {
            let room = room_for_any_struct(layouts);
            let mut memory = Pages::new(room)?;
            Sock::listening(socket).export(memory.bytes_mut(0..room), layouts);
            memory.protect(0..room, libc::PROT_READ)?;
            self.0.push(Entry { socket, memory, references: 0 });
        }
        Ok(())
    }

    /// What a lookup with these arguments finds. There is only the caller's own namespace.
    pub fn find(
        &mut self,
        protocol: Protocol,
        tuple: &[u8],
        namespace: u64,
        flags: u64,
    ) -> Option<&mut Entry> {
        if !TUPLE_SIZES.contains(&tuple.len()) || namespace as i32 >= 0 || flags != 0 {
            return None;
        }
        let wanted = Socket { protocol, port: u16::from_be_bytes(*tuple.last_chunk()?) };
        self.0.iter_mut().find(|entry| entry.socket == wanted)
    }

    /// Gives a reference back, and says whether there was one.
    pub fn release(&mut self, address: u64) -> bool {
        let is_it =
            |entry: &&mut Entry| entry.memory.at(0) as u64 == address && entry.references > 0;
        self.0.iter_mut().find(is_it).map(|entry| entry.references -= 1).is_some()
    }

    pub fn forget_references(&mut self) {
        self.0.iter_mut().for_each(|entry| entry.references = 0);
    }
}
