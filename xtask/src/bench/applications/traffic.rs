//! The traffic of each application, and what its maps hold.
//!
//! Flows and keys are drawn by Zipf's law, as on real links and in real caches. A seed decides only the
//! order: which flows, rules and keys exist is the same for all.

use fastrand::Rng;

const FLOWS: u64 = 4096;
const KEYS: u64 = 4096;
const SERVICES: u8 = 16;
const TCP: u8 = 6;
const UDP: u8 = 17;
const ETHERNET: [u8; 12] = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2];

/// A map's name, a key and its value.
pub type Entry = (&'static str, Vec<u8>, Vec<u8>);

/// A number below `count`, whose odds fall as it grows.
fn zipf(random: &mut Rng, count: u64) -> u64 {
    ((count + 1) as f64).powf(random.f64()) as u64 - 1
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let words =
        bytes.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0)));
    let fold = |sum: u32| (sum & 0xffff) + (sum >> 16);
    (!fold(fold(words.sum())) as u16).to_be_bytes()
}

/// An IPv4 address has the form `::ffff:a.b.c.d`.
fn address(is_ipv6: bool, low: [u8; 4]) -> Vec<u8> {
    let start = if is_ipv6 { 0x2001_0db8_u128 << 96 } else { 0xffff << 32 };
    (start | u128::from(u32::from_be_bytes(low))).to_be_bytes().into()
}

#[derive(Clone, Copy)]
struct Flow {
    is_ipv6: bool,
    has_tag: bool,
    has_options: bool,
    protocol: u8,
    addresses: [[u8; 4]; 2],
    ports: [u16; 2],
}

impl Flow {
    /// A quarter are IPv6, and three quarters TCP. Most are for a service.
    fn new(number: u64) -> Self {
        let random = &mut Rng::with_seed(number);
        let (is_ipv6, host) = (random.u8(..4) == 0, random.u8(..SERVICES + SERVICES / 8));
        let (protocol, port) = match random.u8(..100) {
            ..55 => (TCP, 443),
            55..70 => (TCP, 80),
            70..75 => (TCP, 23),
            75..90 => (UDP, 443),
            90..97 => (UDP, 53),
            _ => (if is_ipv6 { 58 } else { 1 }, 0),
        };
        Self {
            is_ipv6,
            has_tag: random.u8(..50) == 0,
            has_options: random.u8(..100) == 0,
            protocol,
            addresses: [[198, 18, (number >> 8) as u8, number as u8], [192, 0, 2, host]],
            ports: [random.u16(32768..), port],
        }
    }

    fn frame(self, transport: &[u8]) -> Vec<u8> {
        let [from, to] = self.addresses;
        let tag: &[u8] = if self.has_tag { &[0x81, 0, 0, 7] } else { &[] };
        if self.is_ipv6 {
            let [high, low] = (transport.len() as u16).to_be_bytes();
            let start = [0x86, 0xdd, 0x60, 0, 0, 0, high, low, self.protocol, 64];
            let addresses = [address(true, from), address(true, to)].concat();
            return [&ETHERNET[..], tag, &start, &addresses, transport].concat();
        }
        let options: &[u8] = if self.has_options { &[1, 1, 1, 0] } else { &[] };
        let size = 20 + options.len();
        let [high, low] = ((size + transport.len()) as u16).to_be_bytes();
        let start = [0x40 | (size as u8 / 4), 0, high, low, 0, 0, 0x40, 0, 64, self.protocol, 0, 0];
        let mut header = [&start[..], &from, &to, options].concat();
        let sum = checksum(&header);
        header[10..12].copy_from_slice(&sum);
        [&ETHERNET[..], tag, &[8, 0], &header, transport].concat()
    }

    fn udp(self, payload: &[u8]) -> Vec<u8> {
        let size = (8 + payload.len() as u16).to_be_bytes();
        let mut datagram =
            [&self.ports.map(u16::to_be_bytes).concat(), &size[..], &[0, 0], payload].concat();
        let sum = checksum(&[&self.addresses.concat(), &[0, UDP][..], &size, &datagram].concat());
        datagram[6..8].copy_from_slice(&sum);
        self.frame(&datagram)
    }

    fn packet(self, random: &mut Rng) -> Vec<u8> {
        let payload = vec![0x55; if random.bool() { 6 } else { random.usize(6..200) }];
        let flags = if random.u8(..16) == 0 { 0x02 } else { 0x10 };
        let rest = [0, 0, 0, 1, 0, 0, 0, 1, 0x50, flags, 0xff, 0xff, 0, 0, 0, 0];
        match self.protocol {
            TCP => self
                .frame(&[&self.ports.map(u16::to_be_bytes).concat(), &rest[..], &payload].concat()),
            UDP => self.udp(&payload),
            _ => self.frame(&[&[8, 0, 0, 0, 0, 1, 0, 1][..], &payload].concat()),
        }
    }
}

/// What reaches a site: the packets of many flows, one in 16 of TCP's a SYN, and some ARP.
pub fn mixed(random: &mut Rng) -> Vec<u8> {
    if random.u8(..100) == 0 {
        return [&ETHERNET[..], &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1], &[0; 38]].concat();
    }
    Flow::new(zipf(random, FLOWS)).packet(random)
}

/// Of `xdp-filter`: Telnet, and the clients of one flow in 32.
pub fn rules() -> Vec<Entry> {
    const SOURCE: u64 = 1;
    const TCP_DESTINATION: u64 = 6;
    let rule = |flow: Flow| {
        let key = address(flow.is_ipv6, flow.addresses[0]);
        let (map, key) =
            if flow.is_ipv6 { ("filter_ipv6", &key[..]) } else { ("filter_ipv4", &key[12..]) };
        (map, key.into(), SOURCE.to_le_bytes().into())
    };
    let telnet = ("filter_ports", vec![0, 23, 0, 0], TCP_DESTINATION.to_le_bytes().into());
    (31..FLOWS).step_by(32).map(Flow::new).map(rule).chain([telnet]).collect()
}

/// Of the load balancer: the web ports of each host, with two to eight back ends.
pub fn services() -> Vec<Entry> {
    let mut entries = Vec::new();
    for (host, is_ipv6) in (0..SERVICES).flat_map(|host| [(host, false), (host, true)]) {
        let mut back_ends = Vec::from_iter((0..2 + host % 7).flat_map(|it| [10, 1, host, it + 1]));
        back_ends.resize(32, 0);
        for (protocol, port) in [(TCP, 80_u16), (TCP, 443), (UDP, 443)] {
            let key =
                [&address(is_ipv6, [192, 0, 2, host]), &port.to_be_bytes()[..], &[protocol, 0]];
            entries.push(("services", key.concat(), back_ends.clone()));
        }
    }
    entries
}

/// Nine `get`s to one `set`, with keys of 10 to 50 bytes and values of 16 to 255.
pub fn requests(random: &mut Rng) -> Vec<u8> {
    let number = zipf(random, KEYS);
    let own = &mut Rng::with_seed(number);
    let mut word = |sizes| String::from_iter((0..own.usize(sizes)).map(|_| own.alphanumeric()));
    let (key, value) = (format!("{}:{number:04}", word(5..46)), word(16..256));
    let text = match random.u8(..10) {
        0 => format!("set {key} 0 0 {}\r\n{value}\r\n", value.len()),
        _ => format!("get {key}\r\n"),
    };
    let client = Flow::new(random.u64(..FLOWS));
    let ports = [client.ports[0], 11211];
    let flow =
        Flow { is_ipv6: false, has_tag: false, has_options: false, protocol: UDP, ports, ..client };
    flow.udp(&[&[random.u8(..), random.u8(..), 0, 0, 0, 1, 0, 0], text.as_bytes()].concat())
}
