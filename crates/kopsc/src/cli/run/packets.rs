//! Packets from files: one raw frame, or a pcap or pcapng capture.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kopsc::InputError;
use kopsc_runtime::{MAX_PACKET, check_packet, check_packet_for};
use kopsc_scenario::Framing;
use pcap_file::DataLink;
use pcap_file::pcap::{PcapParseError, PcapParser};
use pcap_file::pcapng::{Block, PcapNgParseError, PcapNgParser};

const MAX_CAPTURE_BYTES: u64 = 256 << 20;
const TRUNCATED: &str = "the capture is truncated";

enum Capture {
    Pcap,
    PcapNg,
}

impl Capture {
    fn of(bytes: &[u8]) -> Option<Self> {
        let magic = u32::from_le_bytes(*bytes.first_chunk()?);
        let is_pcap = |magic| matches!(magic, 0xa1b2_c3d4 | 0xa1b2_3c4d);
        match magic {
            0x0a0d_0d0a => Some(Self::PcapNg),
            _ => (is_pcap(magic) || is_pcap(magic.swap_bytes())).then_some(Self::Pcap),
        }
    }
}

fn open(path: &Path) -> Result<File> {
    let file = File::open(path)?;
    ensure!(!file.metadata()?.is_dir(), InputError::Folder);
    Ok(file)
}

/// Reads a file that holds one packet and nothing else.
pub fn read_packet(path: &Path, framing: Option<Framing>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(MAX_PACKET as u64 + 1).read_to_end(&mut bytes)?;
    // The version or the byte-order mark tells a capture from an address that starts like one.
    let is_capture = match Capture::of(&bytes) {
        Some(Capture::Pcap) => matches!(bytes.get(4..8), Some([2, 0, 4, 0] | [0, 2, 0, 4])),
        Some(Capture::PcapNg) => matches!(bytes.get(8..12), Some(b"M<+\x1a" | b"\x1a+<M")),
        None => false,
    };
    ensure!(!is_capture, "this is a capture, not one packet; give it to `--pcap`");
    check_packet_for(framing, &bytes)?;
    Ok(bytes)
}

/// Reads every packet of a capture, or none.
pub fn read_capture(path: &Path) -> Result<Vec<Vec<u8>>> {
    let (file, mut bytes) = (open(path)?, Vec::new());
    let fits = file.metadata()?.len() <= MAX_CAPTURE_BYTES
        && file.take(MAX_CAPTURE_BYTES + 1).read_to_end(&mut bytes)? as u64 <= MAX_CAPTURE_BYTES;
    ensure!(fits, "the capture is larger than the limit of {} MiB", MAX_CAPTURE_BYTES >> 20);
    ensure!(!bytes.is_empty(), "the file is empty");
    let mut packets = Packets::default();
    match Capture::of(&bytes) {
        Some(Capture::Pcap) => packets.read_pcap(&bytes)?,
        Some(Capture::PcapNg) => packets.read_pcapng(&bytes)?,
        None => bail!("this is not a pcap or pcapng capture; a raw packet goes to `--packet`"),
    }
    ensure!(!packets.0.is_empty(), "the capture has no packets");
    Ok(packets.0)
}

#[derive(Default)]
struct Packets(Vec<Vec<u8>>);

impl Packets {
    fn read_pcap(&mut self, bytes: &[u8]) -> Result<()> {
        let explain = |error| match error {
            PcapParseError::IncompleteBuffer(..) => anyhow!(TRUNCATED),
            other => anyhow!(other).context("the capture is malformed"),
        };
        let (mut rest, parser) = PcapParser::new(bytes).map_err(explain)?;
        while !rest.is_empty() {
            let packet;
            (rest, packet) = parser.next_raw_packet(rest).map_err(explain).context(self.place())?;
            self.push(parser.header().datalink, &packet.data, packet.orig_len)?;
        }
        Ok(())
    }

    fn read_pcapng(&mut self, bytes: &[u8]) -> Result<()> {
        let explain = |error| match error {
            PcapNgParseError::IncompleteBuffer(..) => anyhow!(TRUNCATED),
            other => anyhow!(other).context("the capture is malformed"),
        };
        let (mut rest, mut parser) = PcapNgParser::new(bytes).map_err(explain)?;
        while !rest.is_empty() {
            let block;
            (rest, block) = parser.next_block(rest).map_err(explain).context(self.place())?;
            let (interface, data, len) = match &block {
                Block::EnhancedPacket(p) => (p.interface_id, &*p.data, p.original_len),
                Block::Packet(p) => (p.interface_id.into(), &*p.data, p.original_len),
                Block::SimplePacket(p) => (0, &*p.data, p.original_len),
                _ => continue,
            };
            let interface = parser.interfaces().get(interface as usize);
            let interface =
                interface.context("its interface is not described").context(self.place())?;
            self.push(interface.linktype, data, len)?;
        }
        Ok(())
    }

    fn place(&self) -> String {
        format!("packet {}", self.0.len() + 1)
    }

    fn push(&mut self, link: DataLink, data: &[u8], original_len: u32) -> Result<()> {
        let check = || {
            ensure!(
                link == DataLink::ETHERNET,
                "its link type is {link:?}, and a run needs Ethernet"
            );
            let len = data.len();
            ensure!(
                len >= original_len as usize,
                "only {len} of its {original_len} bytes were captured"
            );
            Ok(check_packet(data)?)
        };
        check().with_context(|| self.place())?;
        self.0.push(data.to_vec());
        Ok(())
    }
}
