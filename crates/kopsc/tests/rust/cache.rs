//! The cache of `examples/rust` and its twin in C, against a model.

use std::collections::HashMap;
use std::path::Path;

use fastrand::Rng;

use crate::{LEVELS, Outcome, PASS, TX, object, root, run};

/// The last byte of each address, and the port.
const CLIENT: (u8, u16) = (2, 40_000);
const SERVER: (u8, u16) = (1, 11_211);

fn frame(from: (u8, u16), to: (u8, u16), is_udp: bool, text: &[u8]) -> Vec<u8> {
    let udp = [from.1, to.1, text.len() as u16 + 16, 0, 7, 0, 1, 0];
    let tcp = [from.1, to.1, 0, 1, 0, 1, 0x5018, 512, 0, 0];
    let (protocol, transport) = if is_udp { (17, &udp[..]) } else { (6, &tcp[..]) };
    let size = (20 + 2 * transport.len() + text.len()) as u16;
    let mut ip =
        [0x4500, size, 7, 0x4000, 0x4000 | protocol, 0, 0xa00, from.0.into(), 0xa00, to.0.into()];
    ip[5] = !((ip.iter().map(|&word| u32::from(word)).sum::<u32>() - 1) % 0xffff + 1) as u16;
    let ethernet = [0x200, 0, to.0.into(), 0x200, 0, from.0.into(), 0x800];
    let words = [&ethernet, &ip[..], transport].concat();
    words.iter().flat_map(|word| word.to_be_bytes()).chain(text.iter().copied()).collect()
}

#[derive(Default)]
struct Script {
    packets: Vec<Vec<u8>>,
    outcomes: Vec<Outcome>,
    items: HashMap<String, String>,
}

impl Script {
    fn passes(&mut self, packet: Vec<u8>) {
        self.packets.push(packet.clone());
        self.outcomes.push(Outcome::Returned(PASS, packet));
    }

    fn send(&mut self, is_udp: bool, text: &str) {
        self.passes(frame(CLIENT, SERVER, is_udp, text.as_bytes()));
    }

    fn set(&mut self, key: &str, flags: u32, value: &str) {
        let size = value.len();
        self.send(true, &format!("set {key} {flags} 0 {size}\r\n{value}\r\n"));
        self.items.insert(key.into(), format!("VALUE {key} {flags} {size}\r\n{value}\r\n"));
    }

    fn get(&mut self, keys: &[&str]) {
        let request = format!("get {}\r\n", keys.join(" "));
        let items: Option<String> = keys.iter().map(|&key| self.items.get(key).cloned()).collect();
        let reply = items.map(|items| frame(SERVER, CLIENT, true, (items + "END\r\n").as_bytes()));
        let Some(reply) = reply.filter(|reply| reply.len() <= 1514) else {
            return self.send(true, &request);
        };
        self.packets.push(frame(CLIENT, SERVER, true, request.as_bytes()));
        self.outcomes.push(Outcome::Returned(TX, reply));
    }

    fn new() -> Self {
        let (mut script, mut rng) = (Self::default(), Rng::with_seed(1));
        let keys = [1, 2, 7, 16, 40, 100, 250]
            .map(|len| String::from_iter((0..len).map(|_| rng.alphanumeric())));
        for _ in 0..400 {
            let (key, other) = (&*keys[rng.usize(..keys.len())], &*keys[rng.usize(..keys.len())]);
            let (is_udp, change) = match rng.u8(..16) {
                0..5 => {
                    let size = [0, rng.usize(..40), rng.usize(..1200)][rng.usize(..3)];
                    let value = String::from_iter(
                        (0..size).map(|_| rng.choice(['a', ' ', '\r', '0']).unwrap()),
                    );
                    script.set(key, rng.u32(..1_000_000_000) >> rng.u32(..32), &value);
                    continue;
                }
                5 => (rng.bool(), format!("gets {other}\r\ndelete {key}\r\nget {other}\r\n")),
                6 => (false, format!("set {key} 0 0 1\r\nx\r\n")),
                7 => (
                    true,
                    format!(
                        "set {key} 0 {}\r\nxy\r\n",
                        ["60 2", "0 3", "0 2 noreply", "0 "][rng.usize(..4)]
                    ),
                ),
                count => {
                    script.get(&[key, other][..1 + usize::from(count % 2)]);
                    continue;
                }
            };
            script.send(is_udp, &change);
            script.items.remove(key);
        }
        script.set("k", 1, "kept");
        let whole = frame(CLIENT, SERVER, true, b"get k\r\n");
        (14..whole.len()).for_each(|len| script.passes(whole[..len].into()));
        ["get \r\n", "get k", "get k \r\n", "get kk\r\n"]
            .iter()
            .for_each(|text| script.send(true, text));
        script.passes(frame(CLIENT, (1, 11_212), true, b"delete k\r\n"));
        script.get(&["k", "k"]);
        script
    }
}

fn agrees_with_the_model(input: &Path, level: &str) {
    let Script { packets, outcomes, .. } = Script::new();
    assert!(outcomes.iter().filter(|it| matches!(it, Outcome::Returned(TX, _))).count() > 50);
    for ((outcome, expected), packet) in
        run(input, &[level], &packets).iter().zip(&outcomes).zip(&packets)
    {
        assert_eq!(outcome, expected, "{level} on {}", packet.escape_ascii());
    }
}

#[test]
fn the_cache_agrees_with_the_model() {
    agrees_with_the_model(&object("examples/rust", "cache"), "-O2");
}

#[test]
#[ignore = "it is slow to verify"]
fn it_does_so_on_the_other_engines() {
    let object = object("examples/rust", "cache");
    LEVELS[..2].iter().for_each(|level| agrees_with_the_model(&object, level));
}

#[test]
#[ignore = "it is slow to verify, and serves only the comparison of speed"]
fn so_does_its_twin() {
    agrees_with_the_model(&root().join("examples/rust/cache.c"), "-O1");
}
