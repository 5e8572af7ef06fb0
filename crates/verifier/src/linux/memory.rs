//! Loads, stores and atomic operations: what Linux asks beyond the shared rules.

use kopsc_isa::{Address, Insn, Operand, Reg, Size};
use kopsc_platform::{Access, Linux, View as Socket, typed};

use super::arithmetic::varying;
use super::branch::MAX_PACKET_OFFSET;
use super::history::Source;
use super::path::{Anchor, PACKET_END, PACKET_META, Path, Reach, Tag};
use super::walk::{Result, Walk};
use crate::domain::{Scalar, View};
use crate::state::{Number, Pointer, Region, Value};

/// The kinds of memory whose accesses Linux rewrites, each in its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rewrite {
    None,
    Context,
    Socket(Socket),
    Kernel,
}

impl Walk<'_> {
    pub(super) fn load(
        &mut self,
        path: &mut Path,
        size: Size,
        signed: bool,
        dst: Reg,
        address: Address,
    ) -> Result<()> {
        let pointer = self.check_address(path, address, size)?;
        if let Some(Region::Stack(frame)) = pointer.map(|pointer| pointer.region) {
            let bytes = self.step(path).frame_bytes(address, size, Access::Read)?;
            let (value, tag) = self.fill(path, frame.into(), bytes, size)?;
            let derived = Tag { source: tag.source, ..Tag::default() };
            match signed {
                true => path.write(dst, value.bits().scalar.sign_extend(size).into(), derived),
                false => path.write(dst, value, tag),
            }
            return Ok(());
        }
        self.step(path).execute()?;
        let (mut value, mut tag) = (path.state[dst], Tag::default());
        match &mut value {
            Value::Pointer(loaded) if loaded.region == Region::Packet => {
                tag.anchor = match loaded.offset.scalar.as_constant() {
                    Some(PACKET_END) => Anchor::End,
                    Some(PACKET_META) => Anchor::Meta,
                    _ => Anchor::Data,
                };
                loaded.offset = Number::constant(0);
            }
            // Linux reads a constant only at a fixed offset.
            Value::Number(loaded)
                if pointer.is_some_and(|p| p.offset.scalar.as_constant().is_none()) =>
            {
                let any = Scalar::of_bytes(size.bytes());
                *loaded = if signed { any.sign_extend(size) } else { any }.into();
            }
            _ => {}
        }
        path.write(dst, value, tag);
        Ok(())
    }

    pub(super) fn store(
        &mut self,
        path: &mut Path,
        size: Size,
        address: Address,
        src: Operand,
    ) -> Result<()> {
        self.read(path, src)?;
        match self.check_address(path, address, size)?.map(|pointer| pointer.region) {
            Some(Region::Stack(frame)) => {
                let bytes = self.step(path).frame_bytes(address, size, Access::Write)?;
                self.spill(path, frame.into(), bytes, size, src)
            }
            _ => self.step(path).execute().map(drop),
        }
    }

    pub(super) fn atomic(&mut self, path: &mut Path, size: Size, address: Address) -> Result<()> {
        let insn = self.subject.code[path.at];
        for reg in Reg::all().filter(|&reg| insn.reads().contains(reg)) {
            self.read(path, Operand::Reg(reg))?;
        }
        if let Some(Pointer { region: Region::Stack(frame), offset, .. }) =
            self.check_address(path, address, size)?
        {
            if offset.scalar.as_constant().is_none() {
                let what = "an atomic operation on the stack at an offset that varies";
                let help = "nothing else can reach the stack, so load and store instead";
                return Err(self.forbids(path.at, what, help));
            }
            let bytes = self.step(path).frame_bytes(address, size, Access::ReadWrite)?;
            self.lend(path, frame.into(), bytes, Access::ReadWrite);
        }
        self.step(path).execute()?;
        for reg in Reg::all().filter(|&reg| insn.writes().contains(reg)) {
            path.write_fresh(reg, Scalar::of_bytes(size.bytes()).into());
        }
        Ok(())
    }

    pub(super) fn load_packet(&mut self, path: &mut Path, insn: Insn) -> Result<()> {
        for reg in Reg::all().filter(|&reg| insn.reads().contains(reg)) {
            self.read(path, Operand::Reg(reg))?;
        }
        self.step(path).execute()?;
        Reg::ARGS.into_iter().for_each(|reg| path.write_fresh(reg, Value::Unset));
        let source = if self.linux < Linux::V6_12 { Source::LOST } else { Source::default() };
        path.write(Reg::R0, Scalar::ANY.into(), Tag { source, ..Tag::default() });
        Ok(())
    }

    /// The base of an access. If it is no pointer, the shared rules say why.
    fn check_address(
        &mut self,
        path: &Path,
        address: Address,
        size: Size,
    ) -> Result<Option<Pointer>> {
        let (value, tag) = self.read(path, Operand::Reg(address.base))?;
        let Some(&pointer) = value.pointer().filter(|pointer| !pointer.nullable) else {
            return Ok(None);
        };
        let rewrite = match pointer.region {
            Region::Context if pointer.offset.scalar.as_constant() != Some(0) => {
                let help = "name the field through the context itself; if the source does, read it \
                            into a variable on each path, or through a `volatile` pointer";
                return Err(self.forbids(
                    path.at,
                    "an access through a pointer into the middle of the context",
                    help,
                ));
            }
            Region::Context if self.is_opaque_argument(address) => {
                let what = "reading an argument that points to neither a struct nor an integer";
                return Err(self.forbids(path.at, what, "get it with `bpf_get_func_arg`"));
            }
            Region::Context => Rewrite::Context,
            Region::View(view) => Rewrite::Socket(view),
            Region::Kernel { .. } => Rewrite::Kernel,
            Region::Packet => {
                self.check_packet(
                    path,
                    &pointer,
                    &tag,
                    address.offset.into(),
                    size.bytes().into(),
                )?;
                Rewrite::None
            }
            Region::Stack(_) => {
                let bits = pointer.offset.scalar.bits();
                let start = bits.ones.wrapping_add(i64::from(address.offset) as u64);
                if !(start | bits.unknown).is_multiple_of(size.bytes().into()) {
                    let what = format!(
                        "an access to {} bytes of the stack that may be misaligned",
                        size.bytes()
                    );
                    let help = "give the variable `__attribute__((aligned(8)))`, or copy it in smaller pieces";
                    return Err(self.forbids(path.at, &what, help));
                }
                Rewrite::None
            }
            _ => Rewrite::None,
        };
        if *self.rewrites[path.at].get_or_insert(rewrite) != rewrite {
            let help = "read the value on each path, and put `barrier_var(value)` after each read \
                        so that the compiler keeps them apart";
            return Err(self.forbids(
                path.at,
                "using pointers of different kinds in one instruction",
                help,
            ));
        }
        Ok(Some(pointer))
    }

    fn is_opaque_argument(&self, address: Address) -> bool {
        let arguments = self.subject.arguments.as_ref();
        let slot = usize::try_from(address.offset / 8).ok();
        let btf = arguments.and_then(|_| self.subject.object.kernel_types());
        btf.zip(slot).is_some_and(|(btf, slot)| {
            typed::is_opaque_slot(btf, self.subject.hook, &self.subject.program.target, slot)
        })
    }

    /// Checks `size` bytes at `offset` from a pointer into the packet.
    pub(super) fn check_packet(
        &self,
        path: &Path,
        pointer: &Pointer,
        tag: &Tag,
        offset: i128,
        size: i128,
    ) -> Result<()> {
        let (start, varying) = (i128::from(tag.fixed) + offset, varying(pointer, tag));
        let proven = if let Reach::Bytes(bytes) = tag.range { bytes.into() } else { -1 };
        let help: String = if tag.anchor == Anchor::End || start < 0 || varying.signed().lo < 0 {
            "reach the bytes from `data`, by adding offsets that cannot be negative".into()
        } else if start + size <= proven {
            return Ok(());
        } else if varying.range(View::U64).hi + start + size > MAX_PACKET_OFFSET {
            "Linux ignores a check of a pointer that may lie more than 65535 bytes into the \
             packet; first bound the offset by a constant, as in `if (offset > 1500) return`"
                .into()
        } else {
            format!(
                "Linux learns only from `p + CONSTANT > data_end`, for the very pointer `p` that is \
                 then used; add the varying offset first, and check `p + {} > data_end` just before \
                 the access",
                offset.max(0) + size
            )
        };
        Err(self.doubts(path.at, "that this access lies inside the packet").help(help))
    }
}
