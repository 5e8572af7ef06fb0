//! The offload of `examples/memcached` under `kopsc run`, against a model. Its server, expiry and
//! backing off are tested in guests.

#![cfg(target_arch = "x86_64")]

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use fastrand::Rng;
use serde_json::Value;

const OFFLOAD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/memcached/offload.c");
const DROP: u64 = 1;
const PASS: u64 = 2;
const TX: u64 = 3;
/// Where the headers of IP, UDP and Memcached start, and the text.
const IP: usize = 14;
const UDP: usize = 34;
const FRAME: usize = 42;
const TEXT: usize = 50;

struct Host {
    mac: [u8; 6],
    ip: [u8; 4],
    port: u16,
}

const CLIENT: Host = Host { mac: [2, 0, 0, 0, 0, 2], ip: [10, 0, 0, 2], port: 40_000 };
const SERVER: Host = Host { mac: [2, 0, 0, 0, 0, 1], ip: [10, 0, 0, 1], port: 11_211 };

fn checksum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum: u32 = bytes.chunks(2).map(word).sum();
    !((sum - 1) % 0xffff + 1) as u16
}

/// Sets the lengths and checksums of a frame to what its size and bytes need.
fn finish(mut frame: Vec<u8>) -> Vec<u8> {
    let size = frame.len();
    let put =
        |frame: &mut [u8], at: usize, n: u16| frame[at..][..2].copy_from_slice(&n.to_be_bytes());
    for (at, value) in [(IP + 2, size - IP), (IP + 10, 0), (UDP + 4, size - UDP), (UDP + 6, 0)] {
        put(&mut frame, at, value as u16);
    }
    let pseudo = [&frame[IP + 12..UDP], &[0, 17], &frame[UDP + 4..UDP + 6], &frame[UDP..]];
    let (ip, udp) = (checksum(&frame[IP..UDP]), checksum(&pseudo.concat()));
    put(&mut frame, IP + 10, ip);
    put(&mut frame, UDP + 6, if udp == 0 { 0xffff } else { udp });
    frame
}

fn frame(from: &Host, to: &Host, id: u16, text: &[u8]) -> Vec<u8> {
    let ip = [8, 0, 0x45, 0, 0, 0, 0, 7, 0x40, 0, 64, 17, 0, 0];
    let words = [from.port, to.port, 0, 0, id, 0, 1, 0].map(u16::to_be_bytes).concat();
    finish([&to.mac[..], &from.mac, &ip, &from.ip, &to.ip, &words, text].concat())
}

/// Each packet, with the verdict and the packet that it must give.
#[derive(Default)]
struct Script(Vec<(Vec<u8>, u64, Vec<u8>)>);

impl Script {
    fn request(&self, text: &[u8]) -> Vec<u8> {
        frame(&CLIENT, &SERVER, self.0.len() as u16, text)
    }

    fn answered(&mut self, mut request: Vec<u8>, reply: &[u8]) {
        // A network card pads a short frame.
        request.resize(request.len().max(60), 0xee);
        self.0.push((request, TX, frame(&SERVER, &CLIENT, self.0.len() as u16, reply)));
    }

    fn untouched(&mut self, request: Vec<u8>, verdict: u64) {
        self.0.push((request.clone(), verdict, request));
    }

    /// Random `get` and `set` on keys of every length.
    fn traffic(&mut self, rng: &mut Rng) {
        let lengths = [1, 2, 3, 4, 249, 250].into_iter().chain((0..40).map(|i| 5 + 6 * i));
        let keys = Vec::from_iter(lengths.map(|n| Vec::from_iter((0..n).map(|_| rng.u8(33..)))));
        let mut stored: HashMap<&[u8], Vec<u8>> = HashMap::new();
        for _ in 0..600 {
            let key = &keys[rng.usize(..keys.len())][..];
            if rng.u8(..3) != 0 {
                let found = stored.get(key).map_or(&[][..], Vec::as_slice);
                let request = self.request(&[b"get ", key, b"\r\n"].concat());
                self.answered(request, &[found, b"END\r\n"].concat());
                continue;
            }
            let size = [0, 1024, rng.usize(..12), rng.usize(..1024)][rng.usize(..4)];
            let value = Vec::from_iter((0..size).map(|_| rng.u8(..)).chain(*b"\r\n"));
            let flags = [0, u32::MAX, rng.u32(..) >> rng.u32(..32)][rng.usize(..3)];
            let expiry = [0, 86_400, 2_592_000][rng.usize(..3)];
            let quiet = if rng.u8(..8) == 0 { " noreply" } else { "" };
            let line = format!(" {flags} {expiry} {size}{quiet}\r\n");
            let request = self.request(&[b"set ", key, line.as_bytes(), &value].concat());
            match quiet {
                "" => self.answered(request, b"STORED\r\n"),
                _ => self.untouched(request, DROP),
            }
            let line = format!(" {flags} {size}\r\n");
            stored.insert(key, [b"VALUE ", key, line.as_bytes(), &value].concat());
        }
    }

    /// What the offload must leave to the kernel or the server. None of it may change `k`.
    fn oddities(&mut self) {
        let (long, large) = ("k".repeat(251), "v".repeat(1025));
        self.answered(self.request(b"set k 1 0 3\r\nold\r\n"), b"STORED\r\n");
        for text in [
            "",
            "get",
            "get\r\n",
            "get k",
            "gets k\r\n",
            "get k k\r\n",
            "get k\r\nget k\r\n",
            "delete k\r\n",
            "set k 0 0\r\n",
            "set k 0 0 2\r\nv\r\n",
            "set k 0 0 1\r\nvv\r\n",
            "set k 0 0 1 quiet\r\nv\r\n",
            "set k 4294967296 0 1\r\nv\r\n",
            "set k x 0 1\r\nv\r\n",
            "set k 0 -1 1\r\nv\r\n",
            "set k 0 2592001 1\r\nv\r\n",
            "set k 0 0 1\r\nv\r\nget k\r\n",
            &format!("get {long}\r\n"),
            &format!("set {long} 0 0 1\r\nv\r\n"),
            &format!("set k 0 0 1025\r\n{large}\r\n"),
            &format!("get k{}\r\n", " ".repeat(2000)),
        ] {
            self.untouched(self.request(text.as_bytes()), PASS);
        }
        let good = self.request(b"set k 2 0 3\r\nnew\r\n");
        let flipped = |at: usize, bits: u8| {
            let mut frame = good.clone();
            frame[at] ^= bits;
            frame
        };
        // Multicast, no IPv4, options, fragments, no UDP, another port, and one of several.
        let others = [(0, 1), (13, 6), (IP, 3), (IP + 6, 0x20), (IP + 7, 1), (IP + 9, 23)];
        for (at, bits) in others.into_iter().chain([(UDP + 3, 1), (FRAME + 3, 1), (FRAME + 5, 3)]) {
            self.untouched(finish(flipped(at, bits)), PASS);
        }
        for damaged in [IP + 3, IP + 8, UDP + 5, TEXT + 14] {
            self.untouched(flipped(damaged, 1), PASS);
        }
        (IP..good.len()).for_each(|size| self.untouched(good[..size].into(), PASS));
        let mut unchecked = self.request(b"get  k \n");
        unchecked[UDP + 6..FRAME].fill(0);
        self.answered(unchecked, b"VALUE k 1 3\r\nold\r\nEND\r\n");
    }

    /// Keys of one bucket. The chain grows until the offload leaves its end to the server.
    fn long_chain(&mut self) {
        let bucket = |key: &String| {
            let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(16_777_619);
            let hash = key.bytes().fold(2_166_136_261, step);
            (hash ^ hash >> 16) as u16
        };
        let keys = (0..).map(|n| format!("c{n}")).filter(|key| bucket(key) == 7);
        let keys = Vec::from_iter(keys.take(66));
        let (last, others) = keys.split_last().unwrap();
        let set = |key: &str, value: &str| format!("set {key} 0 0 {}\r\n{value}\r\n", value.len());
        for key in others {
            self.answered(self.request(set(key, "first").as_bytes()), b"STORED\r\n");
        }
        self.untouched(self.request(set(last, "none").as_bytes()), PASS);
        self.untouched(self.request(format!("get {last}\r\n").as_bytes()), PASS);
        for key in others {
            self.answered(self.request(set(key, key).as_bytes()), b"STORED\r\n");
        }
        for key in others {
            let reply = format!("VALUE {key} 0 {}\r\n{key}\r\nEND\r\n", key.len());
            self.answered(self.request(format!("get {key}\r\n").as_bytes()), reply.as_bytes());
        }
    }

    fn capture(&self) -> Vec<u8> {
        let mut file = [0xa1b2_c3d4, 0x4_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes).concat();
        for (packet, ..) in &self.0 {
            file.extend(
                [0, 0, packet.len() as u32, packet.len() as u32].map(u32::to_le_bytes).concat(),
            );
            file.extend(packet);
        }
        file
    }
}

fn agrees_with_the_model(level: &str) {
    let mut script = Script::default();
    script.oddities();
    script.long_chain();
    script.traffic(&mut Rng::with_seed(1));
    let capture = tempfile::NamedTempFile::new().unwrap();
    fs::write(&capture, script.capture()).unwrap();
    let mut kopsc = Command::new(env!("CARGO_BIN_EXE_kopsc"));
    kopsc.args(["run", OFFLOAD, level, "--time-limit", "20s", "--format", "json", "--pcap"]);
    let output = kopsc.arg(capture.path()).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
    assert!(output.status.success(), "{stdout:.2000}{stderr}");
    let report: Value = stdout.parse().unwrap();
    let runs = report["runs"].as_array().unwrap();
    assert_eq!(runs.len(), script.0.len());
    for (run, (request, verdict, reply)) in runs.iter().zip(&script.0) {
        let packet = hex::decode(run["packet"].as_str().unwrap()).unwrap();
        let [request, packet, reply] =
            [request, &packet, reply].map(|b| b.escape_ascii().to_string());
        assert_eq!((run["return"].as_u64(), packet), (Some(*verdict), reply), "{request}");
        assert!(run["cancelled"] == false && run["leaked"] == 0, "{request}");
    }
}

#[test]
fn the_interpreter_agrees_with_the_model() {
    agrees_with_the_model("-O0");
}

#[test]
fn direct_code_agrees_with_the_model() {
    agrees_with_the_model("-O1");
}

#[test]
fn llvms_code_agrees_with_the_model() {
    agrees_with_the_model("-O2");
}
