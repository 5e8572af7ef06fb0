//! Debian's xdp-filter programs (package `libxdp1`) obey their rules on both engines.

#![cfg(target_arch = "x86_64")]
#![allow(unsafe_code)]

use kopsc::{Object, Options};
use kopsc_runtime::{Image, Interpreter, Machine};

const DROP: u64 = 1;
const PASS: u64 = 2;
const TCP: u8 = 6;
const UDP: u8 = 17;
/// The flags of a rule. Its count of hits lies above them.
const SOURCE: u64 = 1;
const DESTINATION: u64 = 2;
const OVER_TCP: u64 = 4;
const OVER_UDP: u64 = 8;
const HIT: u64 = 1 << 6;

/// The last byte of an address that has a rule.
const LISTED: u8 = 66;

fn packet(mac: u8, version: u8, host: u8, protocol: u8, port: u8) -> Vec<u8> {
    let network: &[&[u8]] = match version {
        4 => &[&[8, 0, 0x45, 0, 0, 40, 0, 0, 0, 0, 64, protocol, 0, 0], &[host; 4], &[1; 4]],
        _ => &[&[0x86, 0xdd, 0x60, 0, 0, 0, 0, 20, protocol, 64], &[host; 16], &[1; 16]],
    };
    let transport = [0xc0, 0, 0, port, 0, 20, 0, 0, 0, 0, 0, 0, 0x50, 2, 0, 0, 0, 0, 0, 0];
    [&[2; 6][..], &[mac; 6], &network.concat(), &transport].concat()
}

/// Each packet, and the feature of a filter that it needs to match a rule.
fn traffic() -> [(Vec<u8>, &'static str); 9] {
    [
        (packet(4, 4, 2, TCP, 22), "none"),
        (packet(4, 6, 2, UDP, 80), "none"),
        (packet(LISTED, 4, 2, UDP, 7), "eth"),
        (packet(4, 4, LISTED, UDP, 7), "ip"),
        (packet(4, 6, LISTED, TCP, 7), "ip"),
        (packet(4, 4, 2, TCP, 80), "tcp"),
        (packet(4, 6, 2, TCP, 80), "tcp"),
        (packet(4, 4, 2, UDP, 53), "udp"),
        (packet(4, 6, 2, UDP, 53), "udp"),
    ]
}

fn machine_with_rules(object: &Object) -> Machine {
    let rules: [(&str, &[u8], u64); 5] = [
        ("filter_ethernet", &[LISTED; 6], SOURCE),
        ("filter_ipv4", &[LISTED; 4], SOURCE),
        ("filter_ipv6", &[LISTED; 16], SOURCE),
        ("filter_ports", &[0, 80, 0, 0], DESTINATION | OVER_TCP),
        ("filter_ports", &[0, 53, 0, 0], DESTINATION | OVER_UDP),
    ];
    let mut machine = Machine::new(object).unwrap();
    for (name, key, flags) in rules {
        if let Some(map) = machine.map(name) {
            map.update(key, &flags.to_le_bytes(), 0).unwrap();
        }
    }
    machine
}

fn check(policy: &str, feature: &str) {
    let path = format!("/usr/lib/x86_64-linux-gnu/bpf/xdpfilt_{policy}_{feature}.o");
    let object = kopsc::read_object(path.as_ref()).expect("the package libxdp1 is installed");
    let (program, verified) = (&object.programs[0], kopsc::verify(&object).unwrap());
    let compiled = kopsc::codegen(&verified, &Options::default()).unwrap();
    let [mut slow, mut fast] = [(); 2].map(|()| machine_with_rules(&object));
    // SAFETY: the compiler has just made this code for this object and the baseline CPU.
    let image = unsafe { Image::load(&compiled.native, &fast) }.unwrap();
    let interpreter = Interpreter::new(program).unwrap();
    let mut run = |packet: &[u8]| {
        slow.set_packet(packet).unwrap();
        fast.set_packet(packet).unwrap();
        let action = interpreter.run(&mut slow).unwrap();
        assert_eq!(image.run(&program.name, &mut fast).unwrap(), action, "{path}: {packet:02x?}");
        action
    };
    let mut hits = 0;
    for (packet, needs) in traffic() {
        let is_hit = needs == feature || feature == "all" && needs != "none";
        hits += u64::from(is_hit);
        let action = if is_hit == (policy == "alw") { DROP } else { PASS };
        assert_eq!(run(&packet), action, "{path}: {packet:02x?}");
    }
    let cut = packet(4, 6, 2, UDP, 7);
    for len in 14..cut.len() {
        run(&cut[..len]);
    }
    let mut counted = 0;
    for map in object.maps.values() {
        let entries = slow.map(&map.name).unwrap().entries();
        assert!(entries == fast.map(&map.name).unwrap().entries(), "{path}: {}", map.name);
        let rules = entries.iter().filter(|_| map.name.starts_with("filter_"));
        counted +=
            rules.map(|rule| u64::from_le_bytes(rule.1[..].try_into().unwrap()) / HIT).sum::<u64>();
    }
    assert_eq!(counted, hits, "{path}");
}

#[test]
fn all_ten_filters() {
    for policy in ["alw", "dny"] {
        for feature in ["all", "eth", "ip", "tcp", "udp"] {
            check(policy, feature);
        }
    }
}
