//! The user's name for what a register holds: from DWARF, or else from the text of the source.

use kopsc_elf::{Home, Variable};
use kopsc_isa::{Address, AluOp, Insn, InsnId, Operand, Reg, UnaryOp};

use super::expression::Line;
use super::{Locator, NEAR};
use crate::Location;

/// The most lines that the arguments of a call are looked for on.
const MAX_CALL_LINES: u32 = 8;
/// A longer expression makes a poor name.
const MAX_NAME_BYTES: usize = 48;

/// The address and the size of an access.
pub fn access(insn: Insn) -> Option<(Address, u64)> {
    match insn {
        Insn::Load { address, size, .. } | Insn::Store { address, size, .. } => {
            Some((address, size.bytes().into()))
        }
        Insn::Atomic { address, width, .. } => Some((address, width.size().bytes().into())),
        _ => None,
    }
}

impl<'a> Locator<'a> {
    /// The variables whose values are a register's, plus a constant. Those that macros declare
    /// start with two underscores, and are left out.
    fn held_in(&self, at: InsnId, reg: Reg) -> Vec<(&'a Variable, i64)> {
        let held = |(variable, home): (&'a Variable, _)| match home {
            Home::Register(own, plus) if own == reg => Some((variable, plus)),
            _ => None,
        };
        let variables = self.program.sources.variables(at).into_iter().filter_map(held);
        variables.filter(|(variable, _)| !variable.name.starts_with("__")).collect()
    }

    /// The variable whose value is just that of a register, before an instruction.
    pub fn variable(&self, at: InsnId, reg: Reg, line: &str) -> Option<String> {
        let (line, mut held) = (Line::new(line), self.held_in(at, reg));
        held.retain(|&(_, plus)| plus == 0);
        let shown = held.iter().find(|(variable, _)| line.has_word(&variable.name));
        shown.or(held.first()).map(|(variable, _)| variable.name.to_string())
    }

    /// The name of a register at a location. `callee` is the function that is called there.
    pub fn name(&mut self, location: &Location, reg: Reg, callee: Option<&str>) -> Option<String> {
        let (at, text) = (InsnId(location.insn), location.expression().unwrap_or_default());
        let (insn, line) = (self.insn(at)?, Line::new(text));
        let is_base = access(insn).is_some_and(|(address, _)| address.base == reg);
        let mut held = self.held_in(at, reg).into_iter();
        let shown = held.find(|(own, plus)| line.has_word(&own.name) && (is_base || *plus == 0));
        let shown = shown.map(|(variable, _)| variable.name.to_string());
        let name = match insn {
            Insn::CallHelper(_) | Insn::CallKernel(_) | Insn::CallLocal(_) => {
                self.argument(location, reg, callee)
            }
            // A variable that the test does not mention would only confuse.
            Insn::Branch { .. } if !text.is_empty() => {
                return shown.or_else(|| self.loaded(at, reg).filter(|name| text.contains(name)));
            }
            _ => shown.or_else(|| line.base().filter(|_| is_base).map(Into::into)),
        };
        let on_stack = || self.stack_address(at, reg);
        name.filter(|name| name.len() <= MAX_NAME_BYTES)
            .or_else(|| self.variable(at, reg, ""))
            .or_else(on_stack)
    }

    /// The expression that a register was just loaded with.
    fn loaded(&mut self, at: InsnId, reg: Reg) -> Option<String> {
        let (load, insn) = self.writers(at, reg).next()?;
        let location = self.locate(load);
        let is_plain = matches!(insn, Insn::Load { address, .. } if address.base != Reg::FP);
        location
            .expression()
            .filter(|text| is_plain && Line::new(text).base().is_some())
            .map(Into::into)
    }

    /// What sets a register in the straight code before an instruction, the latest first.
    fn writers(&self, at: InsnId, reg: Reg) -> impl Iterator<Item = (InsnId, Insn)> {
        let earlier = (at.0.saturating_sub(NEAR)..at.0).rev().map(InsnId);
        let earlier =
            earlier.map_while(|at| Some((at, self.insn(at).filter(Insn::falls_through)?)));
        earlier.filter(move |(_, insn)| insn.writes().contains(reg))
    }

    fn argument(&mut self, location: &Location, reg: Reg, callee: Option<&str>) -> Option<String> {
        let index = Reg::ARGS.iter().position(|&own| own == reg)?;
        let (file, first) = (location.file.as_deref()?, location.line?);
        let mut call = location.expression()?.to_owned();
        for number in (1..MAX_CALL_LINES).filter_map(|step| first.checked_add(step)) {
            if Line::new(&call).arguments(callee?).len() > index {
                break;
            }
            let text = self.texts.line(file, number)?;
            call = format!("{call} {}", &text[Line::new(&text).code().unwrap_or_default()]);
        }
        Line::new(&call).arguments(callee?).get(index).map(|&argument| argument.into())
    }

    /// What an access touches, such as `ip->ttl` or `key.port`, by the types of the variables.
    pub fn field(&self, at: InsnId) -> Option<String> {
        let (address, size) = access(self.insn(at)?)?;
        let offset = i64::from(address.offset);
        if address.base == Reg::FP {
            let (variable, within) = self.on_stack(at, offset)?;
            let member = variable.layout.member(within, size).map(|name| format!(".{name}"));
            return Some(format!("{}{}", variable.name, member.unwrap_or_default()));
        }
        self.held_in(at, address.base).into_iter().find_map(|(variable, plus)| {
            let within = offset.checked_sub(plus)?.try_into().ok()?;
            let member = variable.layout.target.as_ref()?.member(within, size)?;
            Some(format!("{}->{member}", variable.name))
        })
    }

    /// The size of the local variable that a name, or its address, stands for.
    pub fn stack_size(&self, at: InsnId, name: &str) -> Option<(&'a str, u64)> {
        let mut variables = self.program.sources.variables(at).into_iter();
        let (variable, home) =
            variables.find(|own| *own.0.name == *name.trim_start_matches('&'))?;
        let is_buffer = variable.layout.target.is_none() && variable.layout.size != 0;
        (is_buffer && matches!(home, Home::Frame(_)))
            .then_some((&variable.name, variable.layout.size))
    }

    /// `&key`, if a register was just given the address of `key`.
    pub fn stack_address(&self, at: InsnId, reg: Reg) -> Option<String> {
        let (variable, within) = self.on_stack(at, self.frame_offset(at, reg)?)?;
        Some(match within {
            0 => format!("&{}", variable.name),
            _ => format!("&{}.{}", variable.name, variable.layout.member(within, 1)?),
        })
    }

    /// How far a register is from the frame pointer, if the instructions just before say.
    fn frame_offset(&self, at: InsnId, reg: Reg) -> Option<i64> {
        let mut offset = 0;
        for (_, insn) in self.writers(at, reg) {
            match insn {
                Insn::Alu { op: AluOp::Add, src: Operand::Imm(n), .. } => offset += i64::from(n),
                Insn::Unary { op: UnaryOp::ZeroExtend(_), src: Reg::FP, .. } => {
                    return Some(offset);
                }
                _ => break,
            }
        }
        None
    }

    /// The variable at an offset from the frame pointer, and the offset within it.
    fn on_stack(&self, at: InsnId, offset: i64) -> Option<(&'a Variable, u64)> {
        let variables = self.program.sources.variables(at).into_iter();
        let slots = variables.filter_map(|(variable, home)| match home {
            Home::Frame(start) => Some((variable, start)),
            Home::Register(..) => None,
        });
        let mut frame_size = None;
        slots.into_iter().find_map(|(variable, start)| {
            let bottom =
                if start < 0 { 0 } else { -*frame_size.get_or_insert_with(|| self.frame_size(at)) };
            let within = u64::try_from(offset.checked_sub(start + bottom)?).ok()?;
            (within < variable.layout.size).then_some((variable, within))
        })
    }

    /// DWARF does not hold it. It is the deepest offset that the function uses, rounded up to 8.
    fn frame_size(&self, at: InsnId) -> i64 {
        let mut functions = self.code.iter().flat_map(|code| code.functions().values());
        let function = functions.rfind(|function| function.start <= at);
        let offset = |at: InsnId| match self.insn(at)? {
            Insn::Alu { op: AluOp::Add, dst, .. } => self.frame_offset(at.next(), dst),
            insn => access(insn).filter(|own| own.0.base == Reg::FP).map(|own| own.0.offset.into()),
        };
        let deepest = function.and_then(|function| function.insns().filter_map(offset).min());
        (7 - deepest.unwrap_or(0)) / 8 * 8
    }
}
