//! What a release lacks, and what it asks of a program before it walks any path.

use kopsc_elf::{Extern, HeapKind, Kernel};
use kopsc_isa::{AluOp, Insn, InsnId, UnaryOp, Unmodelled, Wide};
use kopsc_platform::{Linux, Release, release};

use super::path::Path;
use super::points;
use super::walk::{Result, Walk};
use crate::{ErrorCode, Finding};

const START: InsnId = InsnId(0);

/// The opcodes of the unconditional byte swap, and of the jump with a 32-bit offset.
const SWAP: u8 = 0xd7;
const LONG_JUMP: u8 = 0x06;

const MOST_FUNCTIONS: usize = 256;
const MOST_MAPS: usize = 64;

const OLDER_CPU: &str = "build with `-mcpu=v3`";

impl Walk<'_> {
    fn require(
        &self,
        since: Release,
        at: InsnId,
        what: impl FnOnce() -> String,
        help: &str,
    ) -> Result<()> {
        match self.linux.has(since) {
            true => Ok(()),
            false => Err(self.lacks(at, &what(), since).help(help)),
        }
    }

    pub(super) fn check_program(&self) -> Result<()> {
        let (object, program) = (self.subject.object, self.subject.program);
        let hook = program.hook.unwrap_or(self.subject.hook);
        let what = || format!("programs of the type of `{}`", program.section);
        if hook.program_type.is_own() {
            return Err(self.forbids(START, &what(), "only kopsc compiles and runs them"));
        }
        self.require(release::of_hook(hook), START, what, "use an older type of program")?;
        self.check_heap()?;
        // A loader creates every map of the object, used or not.
        for (id, map) in object.maps.iter() {
            let uses = |(_, insn): &(InsnId, &Insn)| matches!(insn, Insn::Set { value: Wide::Map(own), .. } if *own == id);
            let at = || self.subject.code.insns().iter().find(uses).map_or(START, |(at, _)| at);
            let fields = map.fields.iter().flatten().map(|field| {
                (release::of_field(field.kind), format!("a `{}` in a map", field.kind.name()))
            });
            let own =
                (release::of_map(map.def.map_type), format!("the map type {}", map.def.map_type));
            for (since, what) in fields.chain([own]).filter(|(since, _)| !self.linux.has(*since)) {
                let help = format!(
                    "change or remove `{}`: a loader creates every map of the object",
                    map.name
                );
                self.require(since, at(), || what, &help)?;
            }
        }
        self.subject
            .code
            .insns()
            .iter()
            .try_for_each(|(at, insn)| self.check_encoding(at, insn))?;
        self.check_used_maps()?;
        if let Some(function) = self.subject.code.functions().values().get(MOST_FUNCTIONS) {
            let what = format!("more than {MOST_FUNCTIONS} functions in a program");
            return Err(self.forbids(
                function.start,
                &what,
                "make small functions `static __always_inline`",
            ));
        }
        points::unreachable(self.subject).map_or(Ok(()), |at| {
            Err(self.forbids(at, "an instruction that no jump leads to", "remove it"))
        })
    }

    fn check_heap(&self) -> Result<()> {
        let lacks = |what| {
            let message = format!("Linux {} lacks `{what}`, which only kopsc has", self.linux);
            let finding = Finding::new(ErrorCode::LinuxLacks, START, message);
            Err(finding.help("build a module with `kopsc compile`, and load that"))
        };
        match self.subject.object.heap.as_ref().map(|heap| heap.kind) {
            Some(HeapKind::Kflex) => lacks("kflex_heap"),
            _ if self.subject.program.cancel_callback.is_some() => lacks("kflex_on_cancel"),
            Some(HeapKind::Arena) if self.linux.has(release::ARENA) => Err(Finding::unsupported(
                START,
                "predicting Linux's verdict on an object with an arena",
            )),
            Some(HeapKind::Arena) | None => Ok(()),
        }
    }

    /// Linux checks each map that an instruction names, even in code that never runs.
    fn check_used_maps(&self) -> Result<()> {
        let mut used = Vec::new();
        for (at, insn) in self.subject.code.insns().iter() {
            let Insn::Set { value: Wide::Map(id) | Wide::MapValue(id, _), .. } = *insn else {
                continue;
            };
            let Some(map) = self.subject.object.maps.get(id).filter(|_| !used.contains(&id)) else {
                continue;
            };
            used.push(id);
            if used.len() > MOST_MAPS {
                let what = format!("more than {MOST_MAPS} maps in a program");
                return Err(self.forbids(
                    at,
                    &what,
                    "merge some maps, or split the program with a tail call",
                ));
            }
            let mut kinds = map.fields.iter().flatten().map(|field| field.kind);
            if let Some(kind) =
                kinds.find(|&kind| !release::allows_field(self.linux, self.subject.hook, kind))
            {
                let what = format!("a map with a `{}` in this type of program", kind.name());
                return Err(self.forbids(
                    at,
                    &what,
                    "keep what this program needs in a map of its own",
                ));
            }
        }
        Ok(())
    }

    fn check_encoding(&self, at: InsnId, insn: &Insn) -> Result<()> {
        let program = self.subject.program;
        let start = |callee| Some(self.subject.code.functions()[callee].start);
        let (since, what, help) = match (*insn, program.slots[at.0 as usize].opcode) {
            (Insn::Load { signed: true, .. }, _) => {
                (release::CPU_V4, "sign-extending loads", OLDER_CPU)
            }
            (Insn::Unary { .. }, SWAP) => (release::CPU_V4, "the `bswap` instruction", OLDER_CPU),
            (Insn::Jump { .. }, LONG_JUMP) => {
                (release::CPU_V4, "the `gotol` instruction", OLDER_CPU)
            }
            (Insn::MayGoto { .. }, _) => (
                release::MAY_GOTO,
                "the `may_goto` instruction",
                "use `bpf_loop`, or a constant bound",
            ),
            (Insn::Set { value: Wide::Function(_), .. }, _) if !program.has_function_types => {
                return Err(self.forbids(
                    at,
                    "a callback in an object without BTF for its functions",
                    "build with `-g`",
                ));
            }
            (Insn::Set { value: Wide::Function(callee), .. }, _)
                if self.linux >= Linux::V6_12 && self.calls.may_abort(callee) =>
            {
                let what = "a callback that may reach `bpf_throw` or a legacy packet load";
                return Err(self.forbids(
                    at,
                    what,
                    "return from the callback, and use `bpf_skb_load_bytes`",
                ));
            }
            (Insn::CallLocal(callee), _)
                if start(callee) == program.exception_callback && self.linux >= Linux::V6_12 =>
            {
                let help = "move its body into a function that both call";
                return Err(self.forbids(at, "calling the exception callback directly", help));
            }
            (Insn::Unmodelled(Unmodelled::AddressSpaceCast), _) => {
                (release::ARENA, "arenas", "use an array map")
            }
            (Insn::Unmodelled(Unmodelled::IndirectCall), _) => (
                Release::Future,
                "calls through a register",
                "call the function by name, and build with `-O2`",
            ),
            (Insn::Unmodelled(Unmodelled::OrderedAccess), _) => {
                (Release::Future, "loads that acquire and stores that release", OLDER_CPU)
            }
            (Insn::CallKernel(id), _) => {
                let Some(Extern::Function(name)) = self.subject.object.externs.get(id) else {
                    return Ok(());
                };
                let help = "declare it `__weak`, call it only under `bpf_ksym_exists`, and check with that kernel's `--btf`";
                return self.require(
                    release::of_kfunc(name),
                    at,
                    || format!("the kfunc `{name}`"),
                    help,
                );
            }
            _ => return Ok(()),
        };
        self.require(since, at, || what.into(), help)
    }

    /// Linux sees these only on a path, since their opcodes are old.
    pub(super) fn check_operation(&self, at: InsnId, insn: &Insn) -> Result<()> {
        let what = match insn {
            _ if self.linux >= Linux::V6_12 => return Ok(()),
            Insn::Alu { op: AluOp::SDiv | AluOp::SMod, .. } => "signed division",
            Insn::Unary { op: UnaryOp::SignExtend(..), .. } => "sign-extending moves",
            _ => return Ok(()),
        };
        self.require(release::CPU_V4, at, || what.into(), OLDER_CPU)
    }

    pub(super) fn check_call_exists(&self, path: &Path) -> Result<()> {
        let insn @ Insn::CallHelper(id) = self.subject.code[path.at] else { return Ok(()) };
        let Some(row) = self.subject.row(&insn, self.scope.sleepable) else { return Ok(()) };
        let what = || {
            format!("`{}` for programs in section `{}`", row.c_name(), self.subject.program.section)
        };
        let help =
            "do without it, or call it only under a `const volatile` flag that the loader sets";
        if let Some(when) = release::withheld(self.linux, id, self.subject.object.kernel.config()) {
            let message = format!("Linux {} lacks `{}` {when}", self.linux, row.c_name());
            return Err(Finding::new(ErrorCode::LinuxLacks, path.at, message).help(help));
        }
        self.require(release::of_helper(self.subject.hook, id), path.at, what, help)
    }
}
