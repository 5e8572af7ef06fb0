//! The assembler.

use std::collections::{BTreeSet, HashMap};

use crate::slot::{ALU_OPS, ATOMIC_OPS, CONDS, FROM_REG, SIZES, atomic, cast, class, code, mode};
use crate::{ExternId, HelperId, InsnId, MapId, Slot};

/// Gives numbers to the names that a program uses. A number needs no name.
pub trait Names {
    /// The helper with this name.
    fn helper(&self, name: &str) -> Option<HelperId>;
    /// The map with this name.
    fn map(&self, name: &str) -> Option<MapId>;
    /// The address of the variable in the heap with this name.
    fn in_heap(&self, _name: &str) -> Option<u64> {
        None
    }
    /// The kernel's function or variable with this name.
    fn external(&self, _name: &str) -> Option<ExternId> {
        None
    }
}

/// Knows no names.
pub struct NoNames;

impl Names for NoNames {
    fn helper(&self, _: &str) -> Option<HelperId> {
        None
    }

    fn map(&self, _: &str) -> Option<MapId> {
        None
    }
}

/// The result of [`assemble`].
#[derive(Clone, Debug, Default)]
pub struct Assembled {
    /// The program.
    pub slots: Vec<Slot>,
    /// The line of the text that each slot came from, counted from 1.
    pub lines: Vec<u32>,
    /// The slot of each label.
    pub labels: HashMap<String, InsnId>,
    /// The wide loads of addresses in the heap.
    pub heap_addresses: BTreeSet<InsnId>,
}

/// A line that is not an instruction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct SyntaxError {
    /// The line, counted from 1.
    pub line: u32,
    /// What is wrong with it.
    pub message: String,
}

type Result<T> = std::result::Result<T, String>;

/// Encodes a program. It checks syntax alone; [`Code::decode`](crate::Code::decode) checks form.
pub fn assemble(text: &str, names: &impl Names) -> std::result::Result<Assembled, SyntaxError> {
    let mut labels = HashMap::new();
    let mut first_exit = None;
    let mut statements = Vec::new();
    let mut at = 0;
    for (line, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let text = text.split('#').next().unwrap_or_default().trim();
        if let Some(label) = text.strip_suffix(':') {
            if labels.insert(label, at).is_some() {
                return Err(SyntaxError { line, message: format!("`{label}` is defined twice") });
            }
        } else if !text.is_empty() {
            let words = text.split([' ', '\t', ',']).filter(|word| !word.is_empty());
            let words: Vec<&str> = words.collect();
            first_exit = first_exit.or((words == ["exit"]).then_some(at));
            let size = if words.first() == Some(&"lddw") { 2 } else { 1 };
            statements.push((line, at, words));
            at += size;
        }
    }
    if let Some(at) = first_exit {
        labels.entry("exit").or_insert(at);
    }
    let mut out = Assembled::default();
    for (line, at, words) in statements {
        let statement = Statement { labels: &labels, names, at };
        statement
            .encode(&words, &mut out.slots)
            .map_err(|message| SyntaxError { line, message })?;
        out.lines.resize(out.slots.len(), line);
        if let ["lddw", _, "heap", _] = words[..] {
            out.heap_addresses.insert(InsnId(at as u32));
        }
    }
    out.labels = labels.into_iter().map(|(name, at)| (name.into(), InsnId(at as u32))).collect();
    Ok(out)
}

struct Statement<'a, N> {
    labels: &'a HashMap<&'a str, i64>,
    names: &'a N,
    at: i64,
}

impl<N: Names> Statement<'_, N> {
    fn encode(&self, words: &[&str], out: &mut Vec<Slot>) -> Result<()> {
        let slot = match *words {
            ["lddw", dst, ref value @ ..] => {
                let (src, value) = self.wide(value)?;
                let dst = reg(dst)?;
                out.push(Slot { src, dst, imm: value as i32, ..opcode(Slot::LOAD_WIDE) });
                Some(Slot { imm: (value >> 32) as i32, ..opcode(0) })
            }
            ["lock", "fetch", name, to, src] => locked(name, true, to, src)?,
            ["lock", name, to, src] => locked(name, false, to, src)?,
            [name, ref operands @ ..]
                if name.starts_with('j') || matches!(name, "call" | "exit" | "may_goto") =>
            {
                self.control(name, operands)?
            }
            [name, first, second] if name.starts_with("ldx") || name.starts_with("st") => {
                memory(name, first, second)?
            }
            [name, offset] if name.starts_with("ldabs") => packet_load(name, None, offset)?,
            [name, index, offset] if name.starts_with("ldind") => {
                packet_load(name, Some(index), offset)?
            }
            ["cast_kern", dst, src] => Some(address_cast(cast::TO_KERNEL, dst, src)?),
            ["cast_user", dst, src] => Some(address_cast(cast::TO_USER, dst, src)?),
            [name, dst] => unary(name, reg(dst)?),
            [name, dst, src] => binary(name, reg(dst)?, src)?,
            _ => None,
        };
        out.push(slot.ok_or_else(|| format!("`{}` is not an instruction", words.join(" ")))?);
        Ok(())
    }

    /// The `src` field and the 64 immediate bits of a wide load.
    fn wide(&self, words: &[&str]) -> Result<(u8, u64)> {
        let map = |name: &str| {
            let id = self.names.map(name).or_else(|| name.parse().ok().map(MapId));
            id.map(|id| u64::from(id.0)).ok_or_else(|| format!("there is no map `{name}`"))
        };
        match *words {
            [value] => Ok((0, number(value, 64)? as u64)),
            ["map", name] => Ok((Slot::SRC_MAP, map(name)?)),
            ["value", place] => {
                let (name, offset) = place.split_once('+').unwrap_or((place, "0"));
                Ok((Slot::SRC_MAP_VALUE, (number(offset, 32)? as u64) << 32 | map(name)?))
            }
            ["heap", place] => {
                let (name, offset) = place.split_once('+').unwrap_or((place, "0"));
                let start = self.names.in_heap(name);
                let start = start.ok_or_else(|| format!("the heap has no variable `{name}`"))?;
                Ok((0, start.wrapping_add_signed(number(offset, 64)?)))
            }
            ["extern", name] => Ok((Slot::SRC_EXTERN, self.external(name)?.0.into())),
            ["function", to] => Ok((Slot::SRC_FUNCTION, (self.distance::<i32>(to)? as u32).into())),
            _ => Err("`lddw` takes a number, or `map`, `value`, `heap`, `extern` or `function` \
                      and a name"
                .into()),
        }
    }

    fn external(&self, name: &str) -> Result<ExternId> {
        let id = self.names.external(name).or_else(|| name.parse().ok().map(ExternId));
        id.ok_or_else(|| format!("there is no extern `{name}`"))
    }

    fn control(&self, name: &str, operands: &[&str]) -> Result<Option<Slot>> {
        let call = opcode(Slot::CALL);
        Ok(Some(match (name, operands) {
            ("exit", []) => opcode(Slot::EXIT),
            ("call", ["local", to]) => {
                Slot { src: Slot::SRC_LOCAL_CALL, imm: self.distance(to)?, ..call }
            }
            ("call", ["kfunc", name]) => {
                Slot { src: Slot::SRC_KERNEL_CALL, imm: self.external(name)?.0 as i32, ..call }
            }
            ("may_goto", [to]) => {
                Slot { offset: self.distance(to)?, ..opcode(class::JMP64 | code::MAY_GOTO) }
            }
            ("call", [to]) if to.starts_with('%') => {
                Slot { dst: reg(to)?, ..opcode(Slot::CALL | FROM_REG) }
            }
            ("call", [to]) => match self.names.helper(to) {
                Some(id) => Slot { imm: id.0 as i32, ..call },
                None => Slot { imm: number(to, 32)? as i32, ..call },
            },
            ("ja", [to]) => Slot { offset: self.distance(to)?, ..opcode(class::JMP64 | code::JA) },
            ("ja32", [to]) => Slot { imm: self.distance(to)?, ..opcode(class::JMP32 | code::JA) },
            (_, [lhs, rhs, to]) => {
                let (name, class) = with_class(name, class::JMP32, class::JMP64);
                let Some(row) = CONDS.iter().find(|row| row.2 == name) else { return Ok(None) };
                Slot { dst: reg(lhs)?, offset: self.distance(to)?, ..source(class | row.1, rhs)? }
            }
            _ => return Ok(None),
        }))
    }

    fn distance<T: TryFrom<i64>>(&self, to: &str) -> Result<T> {
        let distance = match self.labels.get(to) {
            Some(target) => target - self.at - 1,
            None if to.starts_with(['+', '-']) => number(to, 32)?,
            None => return Err(format!("there is no label `{to}`")),
        };
        T::try_from(distance).map_err(|_| format!("`{to}` is too far away"))
    }
}

fn opcode(opcode: u8) -> Slot {
    Slot { opcode, ..Slot::default() }
}

/// Splits a `32` off a mnemonic, and picks one of two values by whether it was there.
fn with_class(name: &str, narrow: u8, wide: u8) -> (&str, u8) {
    name.strip_suffix("32").map_or((name, wide), |name| (name, narrow))
}

/// A number that fits in `bits`, signed or not.
fn number(text: &str, bits: u32) -> Result<i64> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let magnitude = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    let magnitude = i128::from(magnitude.map_err(|_| format!("`{text}` is not a number"))?);
    let value = if text.starts_with('-') { -magnitude } else { magnitude };
    let fits = (-(1 << (bits - 1))..1 << bits).contains(&value);
    fits.then_some(value as i64).ok_or_else(|| format!("`{text}` does not fit in {bits} bits"))
}

fn reg(text: &str) -> Result<u8> {
    let number = text.strip_prefix("%r").and_then(|digits| digits.parse().ok());
    number.filter(|&number| number < 16).ok_or_else(|| format!("`{text}` is not a register"))
}

fn source(bits: u8, text: &str) -> Result<Slot> {
    Ok(if text.starts_with('%') {
        Slot { src: reg(text)?, ..opcode(bits | FROM_REG) }
    } else {
        Slot { imm: number(text, 32)? as i32, ..opcode(bits) }
    })
}

fn address(text: &str) -> Result<(u8, i16)> {
    let inner = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let inner = inner.ok_or_else(|| format!("`{text}` is not an address"))?;
    let (base, offset) = inner.find(['+', '-']).map_or((inner, "0"), |at| inner.split_at(at));
    let offset = i16::try_from(number(offset, 32)?);
    Ok((reg(base)?, offset.map_err(|_| format!("the offset of `{text}` is too large"))?))
}

fn unary(name: &str, dst: u8) -> Option<Slot> {
    if let ("neg", class) = with_class(name, class::ALU32, class::ALU64) {
        return Some(Slot { dst, ..opcode(class | code::NEG) });
    }
    let (kind, bits) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
    let form = match kind {
        "le" => class::ALU32,
        "be" => class::ALU32 | FROM_REG,
        "swap" | "bswap" => class::ALU64,
        _ => return None,
    };
    Some(Slot { dst, imm: bits.parse().ok()?, ..opcode(form | code::END) })
}

fn binary(name: &str, dst: u8, src: &str) -> Result<Option<Slot>> {
    let (name, class) = with_class(name, class::ALU32, class::ALU64);
    let form = match name.strip_prefix("movsx") {
        Some(from) => from.trim_end_matches("64").parse().ok().map(|bits| (code::MOV, bits)),
        None if name == "mov" => Some((code::MOV, 0)),
        None => ALU_OPS.iter().find(|row| row.3 == name).map(|row| (row.1, row.2)),
    };
    form.map(|(bits, offset)| Ok(Slot { dst, offset, ..source(class | bits, src)? })).transpose()
}

fn address_cast(imm: i32, dst: &str, src: &str) -> Result<Slot> {
    Ok(Slot { opcode: cast::OPCODE, dst: reg(dst)?, src: reg(src)?, offset: cast::OFFSET, imm })
}

fn memory(name: &str, first: &str, second: &str) -> Result<Option<Slot>> {
    let forms = [
        ("ldxs", class::LDX | mode::MEMSX),
        ("ldx", class::LDX | mode::MEM),
        ("stx", class::STX | mode::MEM),
        ("st", class::ST | mode::MEM),
    ];
    let bits = forms.into_iter().find_map(|(prefix, bits)| {
        let suffix = name.strip_prefix(prefix)?;
        SIZES.iter().find(|row| row.2 == suffix).map(|row| bits | row.1)
    });
    let Some(bits) = bits else { return Ok(None) };
    if bits & class::MASK == class::LDX {
        let (src, offset) = address(second)?;
        return Ok(Some(Slot { dst: reg(first)?, src, offset, ..opcode(bits) }));
    }
    let (dst, offset) = address(first)?;
    Ok(Some(if bits & class::MASK == class::STX {
        Slot { dst, offset, src: reg(second)?, ..opcode(bits) }
    } else {
        Slot { dst, offset, imm: number(second, 32)? as i32, ..opcode(bits) }
    }))
}

fn packet_load(name: &str, index: Option<&str>, offset: &str) -> Result<Option<Slot>> {
    let size = SIZES.iter().find(|row| row.2 == &name["ldabs".len()..]);
    let (mode, src) = match index {
        Some(index) => (mode::IND, reg(index)?),
        None => (mode::ABS, 0),
    };
    let imm = number(offset, 32)? as i32;
    Ok(size.map(|size| Slot { src, imm, ..opcode(class::LD | mode | size.1) }))
}

fn locked(name: &str, fetch: bool, to: &str, src: &str) -> Result<Option<Slot>> {
    let (name, size) = with_class(name, SIZES[0].1, SIZES[3].1);
    let imm = match name {
        "xchg" => Some(atomic::EXCHANGE),
        "cmpxchg" => Some(atomic::COMPARE_EXCHANGE),
        _ => ATOMIC_OPS.iter().find(|row| row.0.mnemonic() == name).map(|row| row.1),
    };
    let ((dst, offset), src) = (address(to)?, reg(src)?);
    let fetch = if fetch { atomic::FETCH } else { 0 };
    let opcode = class::STX | mode::ATOMIC | size;
    Ok(imm.map(|imm| Slot { opcode, dst, src, offset, imm: imm | fetch }))
}
