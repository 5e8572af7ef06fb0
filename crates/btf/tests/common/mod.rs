//! BTF for tests: compiled from C, or written record by record.

#![allow(dead_code, reason = "each test file uses a part")]

use std::io::Write;
use std::process::{Command, Stdio};

use kopsc_btf::{Btf, TypeId};

/// The types of `source`, and its `.BTF.ext`. `target` is `bpfel` or `bpfeb`.
pub fn compile(source: &str, target: &str) -> (Btf, Vec<u8>) {
    let mut clang = Command::new("clang-19")
        .args(["-target", target, "-O2", "-g", "-c", "-x", "c", "-", "-o", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("these tests need clang-19");
    clang.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = clang.wait_with_output().unwrap();
    assert!(output.status.success(), "clang refused:\n{source}");
    let elf = goblin::elf::Elf::parse(&output.stdout).unwrap();
    let section = |name| {
        let mut headers = elf.section_headers.iter();
        let header = headers.find(|header| elf.shdr_strtab.get_at(header.sh_name) == Some(name));
        header.map_or(&[][..], |header| &output.stdout[header.file_range().unwrap()])
    };
    (Btf::parse(section(".BTF")).unwrap(), section(".BTF.ext").to_vec())
}

/// Types that no compiler writes. They are numbered from 1 as they are added.
#[derive(Default)]
pub struct Builder {
    words: Vec<u32>,
    strings: Vec<u8>,
    count: u32,
}

impl Builder {
    fn string(&mut self, text: &str) -> u32 {
        if text.is_empty() {
            return 0;
        }
        let offset = self.strings.len() as u32 + 1;
        self.strings.extend(text.bytes().chain([0]));
        offset
    }

    fn add(&mut self, name: &str, kind: u32, count: usize, rest: &[u32]) -> TypeId {
        let name = self.string(name);
        self.words.extend([name, kind << 24 | count as u32].iter().chain(rest));
        self.count += 1;
        TypeId(self.count)
    }

    pub fn int(&mut self) -> TypeId {
        self.add("int", 1, 0, &[4, 32])
    }

    pub fn pointer(&mut self, to: TypeId) -> TypeId {
        self.add("", 2, 0, &[to.0])
    }

    pub fn array(&mut self, element: TypeId, len: u32) -> TypeId {
        self.add("", 3, 0, &[0, element.0, 0, len])
    }

    /// A struct whose members all lie at offset 0.
    pub fn record(&mut self, name: &str, size: u32, members: &[(&str, TypeId)]) -> TypeId {
        let mut rest = vec![size];
        rest.extend(members.iter().flat_map(|(name, ty)| [self.string(name), ty.0, 0]));
        self.add(name, 4, members.len(), &rest)
    }

    pub fn typedef(&mut self, name: &str, of: TypeId) -> TypeId {
        self.add(name, 8, 0, &[of.0])
    }

    /// A struct that holds 2^`levels` of `leaf`, through anonymous members.
    pub fn doubling(&mut self, name: &str, leaf: TypeId, levels: u32) -> TypeId {
        let inner = (1..levels).fold(leaf, |ty, _| self.record("", 4, &[("", ty), ("", ty)]));
        self.record(name, 4, &[("", inner), ("", inner)])
    }

    pub fn bytes(&self) -> Vec<u8> {
        let len = self.words.len() as u32 * 4;
        let header = [0x1_eb9f, 24, 0, len, len, self.strings.len() as u32 + 1];
        let words = header.iter().chain(&self.words).flat_map(|word| word.to_le_bytes());
        words.chain([0]).chain(self.strings.iter().copied()).collect()
    }

    pub fn finish(&self) -> Btf {
        Btf::from_vec(self.bytes()).unwrap()
    }
}
