//! A cache in front of Memcached, in the manner of BMC, as one XDP program.
//!
//! It answers a UDP `get` whose keys it has. It learns from each UDP `set` that it passes on to the
//! server, and forgets a key on any other command that changes it, over UDP or TCP.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::boxed::Box;
use alloc::vec::Vec;

use kflex::Mutex;
use kflex::xdp::{Context, Verdict};

kflex::license!("Dual MIT/GPL");
kflex::heap!(1);
kflex::xdp!(cache);

const TCP: u8 = 6;
const UDP: u8 = 17;
const PORT: [u8; 2] = 11211u16.to_be_bytes();
/// Where the headers start: IPv4, UDP or TCP, and over UDP Memcached's own. Its commands follow.
const IP: usize = 14;
const TRANSPORT: usize = IP + 20;
const FRAME: usize = TRANSPORT + 8;
const TEXT: usize = FRAME + 8;
/// A reply is one datagram on a link with Ethernet's usual MTU.
const MAX_REPLY: usize = IP + 1500;

const VALUE: &[u8] = b"VALUE ";
const END: &[u8] = b"END\r\n";

/// A key has one place, which holds nothing or its part of a reply: `VALUE key flags size` and the data.
static ITEMS: [Mutex<Option<Box<[u8]>>>; 1 << 16] = [const { Mutex::new(None) }; _];

fn place_of(key: &[u8]) -> &'static Mutex<Option<Box<[u8]>>> {
    let fnv = |hash: u32, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    &ITEMS[key.iter().fold(0x811c_9dc5, fnv) as usize % ITEMS.len()]
}

/// The first word, and what follows the space or the `\r` after it.
fn word(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let len = text.iter().position(|&byte| byte == b' ' || byte == b'\r')?;
    Some((&text[..len], &text[len + 1..]))
}

/// The first one to nine digits as a number, and what follows them.
fn number(text: &[u8]) -> Option<(u32, &[u8])> {
    let digits = text.iter().take(9).take_while(|byte| byte.is_ascii_digit());
    let (sum, len) =
        digits.fold((0, 0), |(sum, len), digit| (sum * 10 + u32::from(digit - b'0'), len + 1));
    (len > 0).then(|| (sum, &text[len..]))
}

fn cache(context: &mut Context) -> Verdict {
    let packet = context.packet();
    let Some(head) = packet.first_chunk::<TEXT>() else { return Verdict::Pass };
    let is_later_fragment = head[IP + 6] & 0x1f != 0 || head[IP + 7] != 0;
    if head[12..15] != [8, 0, 0x45] || is_later_fragment || head[TRANSPORT + 2..][..2] != PORT {
        return Verdict::Pass;
    }
    let end = IP + usize::from(u16::from_be_bytes([head[IP + 2], head[IP + 3]]));
    let unknown = match (head[IP + 9], packet.get(TEXT..end)) {
        (UDP, Some([b'g', b'e', b't', b' ', .., b'\r', b'\n'])) if end == packet.len() => {
            return answer(context, end);
        }
        (UDP, Some([b's', b'e', b't', b' ', rest @ ..])) if learn(rest).is_some() => None,
        (UDP, text) => text,
        (TCP, _) => packet.get(TRANSPORT + usize::from(head[TRANSPORT + 12] >> 4) * 4..end),
        _ => None,
    };
    if let Some(text) = unknown {
        text.split(|&byte| byte == b'\n').for_each(forget);
    }
    Verdict::Pass
}

/// Keeps the item of a `set`, unless it expires or is not all that the datagram has.
fn learn(text: &[u8]) -> Option<()> {
    let (key, rest) = word(text)?;
    let (_, rest) = number(rest)?;
    let sized = rest.strip_prefix(b" 0 ")?;
    let (size, rest) = number(sized)?;
    let data = rest.strip_prefix(b"\r\n")?;
    let is_whole = data.len() == size as usize + 2 && data.ends_with(b"\r\n");
    (is_whole && (1..=250).contains(&key.len()) && text[key.len()] == b' ').then_some(())?;
    let mut item = Vec::new();
    item.try_reserve_exact(VALUE.len() + text.len() - b"0 ".len()).ok()?;
    item.extend_from_slice(VALUE);
    item.extend_from_slice(&text[..text.len() - sized.len() - b"0 ".len()]);
    item.extend_from_slice(sized);
    let old = place_of(key).lock().replace(item.into());
    drop(old);
    Some(())
}

/// Empties the place of a line's key, unless it only reads. A line of data costs a miss at worst.
fn forget(line: &[u8]) {
    if let Some((command, rest)) = word(line)
        && !command.starts_with(b"get")
        && let Some((key, _)) = word(rest)
    {
        let old = place_of(key).lock().take();
        drop(old);
    }
}

/// Builds the reply behind the request, which stays whole in case a key is missing.
fn answer(context: &mut Context, request: usize) -> Verdict {
    if add_items(context, request).is_none() {
        let added = context.packet().len() - request;
        return if added == 0 || context.move_end(-(added as i32)).is_ok() {
            Verdict::Pass
        } else {
            Verdict::Drop
        };
    }
    let (packet, start) = (context.packet_mut(), request - TEXT);
    let len = packet.len() - start;
    turn(packet.first_chunk_mut().unwrap(), len);
    packet.copy_within(..TEXT, start);
    context.move_start(start as i32).map_or(Verdict::Drop, |()| Verdict::Transmit)
}

fn add_items(context: &mut Context, request: usize) -> Option<()> {
    let mut at = TEXT + b"get ".len();
    while at < request - 1 {
        let (key, _) = word(&context.packet()[at..request])?;
        at += key.len() + 1;
        let place = place_of(key).lock();
        let item = place.as_deref()?;
        item[VALUE.len()..].strip_prefix(key)?.starts_with(b" ").then_some(())?;
        append(context, request, item)?;
    }
    append(context, request, END)
}

fn append(context: &mut Context, request: usize, bytes: &[u8]) -> Option<()> {
    let end = context.packet().len();
    (end - request + TEXT + bytes.len() <= MAX_REPLY).then_some(())?;
    context.move_end(bytes.len() as i32).ok()?;
    context.packet_mut()[end..].copy_from_slice(bytes);
    Some(())
}

/// Makes a request's headers those of a reply of `len` bytes, which has no UDP checksum.
fn turn(head: &mut [u8; TEXT], len: usize) {
    for (at, size) in [(0, 6), (IP + 12, 4), (TRANSPORT, 2)] {
        let (one, other) = head[at..][..2 * size].split_at_mut(size);
        one.swap_with_slice(other);
    }
    let mut set =
        |at: usize, number: usize| head[at..][..2].copy_from_slice(&(number as u16).to_be_bytes());
    set(IP + 2, len - IP);
    set(IP + 10, 0);
    set(TRANSPORT + 4, len - TRANSPORT);
    set(TRANSPORT + 6, 0);
    let words = head[IP..TRANSPORT].as_chunks().0.iter();
    let sum: u32 = words.map(|&word| u32::from(u16::from_be_bytes(word))).sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    head[IP + 10..][..2].copy_from_slice(&(!(sum + (sum >> 16)) as u16).to_be_bytes());
}
