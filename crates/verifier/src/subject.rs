//! A program with all that can be known of it before it is interpreted.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use kopsc_elf::{Extern, Object, Param, Program, Signature};
use kopsc_isa::{
    Code, ExternId, Flow, FuncId, IdVec, Insn, InsnId, Liveness, MAX_FRAMES, MAX_LOOP_DEPTH,
    MalformedKind, MapId, Reg, RegSet,
};
use kopsc_platform::typed::{self, Arguments};
use kopsc_platform::{
    Arg, FieldValue, Helper, Hook, ProgramType, Record, Returns, Runs, helpers, is_gpl_compatible,
    kfuncs,
};

use crate::diagnose::Reported;
use crate::types::Types;
use crate::{ErrorCode, Finding};

#[derive(Debug)]
pub(crate) struct Subject<'a> {
    pub object: &'a Object,
    pub program: &'a Program,
    /// The hook whose rules it follows. For a replacement that is the hook of what it replaces.
    pub hook: Hook,
    pub returns: Returns,
    /// The slots of a typed context, if there is BTF that gives them.
    pub arguments: Option<Arguments>,
    pub types: Types<'a>,
    /// The maps that stand for whatever is found in a map of maps.
    pub inner_maps: BTreeSet<MapId>,
    /// Whether it calls a helper that may read wherever a word of its stack points.
    pub follows_addresses: bool,
    /// The rows that have been looked up, by whether the caller may sleep.
    kfuncs: RefCell<HashMap<(ExternId, bool), Option<&'static Helper>>>,
    /// The faults to go past. It is empty for every try that can end in a proof.
    pub reported: Reported,
    /// Whether an access is only noted if it may leave the packet, or is to the heap on some paths
    /// alone. No proof comes of such a try.
    pub notes_unproven: bool,
    pub code: Code,
    /// Where each function starts in the program itself, which `code` may be a rewriting of.
    pub starts: IdVec<FuncId, InsnId>,
    pub functions: IdVec<FuncId, Function>,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub flow: Flow,
    pub liveness: Liveness,
    /// How many of `r1` to `r5` it may read.
    pub argument_count: usize,
    /// Whether it has a loop, or calls a function that has.
    pub may_loop: bool,
}

const START: InsnId = InsnId(0);

impl<'a> Subject<'a> {
    pub fn new(object: &'a Object, program: &'a Program) -> Result<Self, Finding> {
        let code = program.code().map_err(|error| {
            let is_limit = error.kind == MalformedKind::TooLong;
            let code = if is_limit { ErrorCode::Limit } else { ErrorCode::Malformed };
            Finding::new(code, error.at, error.kind.to_string())
        })?;
        let starts = code.functions().values().iter().map(|function| function.start).collect();
        let hook = hook_of(program, &code)?;
        Self::with_code(object, program, hook, code, starts)
    }

    /// The same program with other instructions in the same functions.
    pub fn rewritten(&self, code: Code) -> Result<Self, Finding> {
        if code.functions().len() != self.starts.len() {
            return Err(Finding::new(ErrorCode::Malformed, START, "a function was added or lost"));
        }
        Self::with_code(self.object, self.program, self.hook, code, self.starts.clone())
    }

    fn with_code(
        object: &'a Object,
        program: &'a Program,
        hook: Hook,
        code: Code,
        starts: IdVec<FuncId, InsnId>,
    ) -> Result<Self, Finding> {
        if matches!(hook.program_type, ProgramType::Lsm | ProgramType::StructOps)
            && !is_gpl_compatible(&object.license)
        {
            let message = "programs of this type need a GPL-compatible licence";
            return Err(Finding::new(ErrorCode::Forbidden, START, message)
                .help("declare one in `SEC(\"license\")`"));
        }
        let kernel = hook.has_typed_context().then(|| object.kernel_types()).flatten();
        let arguments = kernel.map(|btf| typed::arguments(btf, hook, &program.target));
        let arguments = arguments.transpose().map_err(|error| match error.is_unsupported() {
            true => Finding::new(ErrorCode::Unsupported, START, error.to_string()),
            false => Finding::new(ErrorCode::Missing, START, error.to_string()).help(
                "check the section's name, or name another kernel with `--btf` or `--kernel`; if the loader sets the target, give it with `--type SECTION=fentry/NAME`",
            ),
        })?;
        let returns = match &arguments {
            _ if program.hook != Some(hook) => Returns::Any,
            Some(Arguments { returns: Some(returns), .. }) => *returns,
            // Without BTF nothing tells whether the member returns a value.
            None if hook.program_type == ProgramType::StructOps => Returns::Nothing,
            _ => hook.returns(),
        };
        let (types, kfuncs, functions) = (Types::new(object), RefCell::default(), IdVec::default());
        let mut subject = Self {
            object,
            program,
            hook,
            returns,
            arguments,
            types,
            inner_maps: object.maps.values().iter().filter_map(|map| map.inner).collect(),
            follows_addresses: false,
            kfuncs,
            reported: Reported::default(),
            notes_unproven: false,
            code,
            starts,
            functions,
        };
        let follows = |insn| subject.rows(insn).any(|row| row.follows_addresses);
        subject.follows_addresses = subject.code.insns().values().iter().any(follows);
        subject.functions = subject.analyse_functions()?;
        Ok(subject)
    }

    /// The signature of a global function.
    pub fn signature(&self, function: FuncId) -> Option<&'a Signature> {
        self.program.globals.get(&self.starts[function])
    }

    /// Whether a function stands for one depth of a recursion.
    pub fn is_level(&self, function: FuncId) -> bool {
        self.program.levels.contains(&self.starts[function])
    }

    pub fn cancel_callback(&self) -> Option<FuncId> {
        self.starts.ids().find(|&id| Some(self.starts[id]) == self.program.cancel_callback)
    }

    /// The size of each buffer that the context may point to, and whether it is writable.
    pub fn context_buffers(&self) -> impl Iterator<Item = (u32, bool)> {
        let fields = self.context().fields.iter().filter_map(|field| match field.value {
            FieldValue::Buffer { size } => Some((size, true)),
            _ => None,
        });
        let slots = self.arguments.iter().flat_map(|it| &it.slots).filter_map(|held| match *held {
            typed::Held::Buffer { size, writable, .. } => Some((size, writable)),
            _ => None,
        });
        fields.chain(slots)
    }

    pub fn context(&self) -> &'static Record {
        self.object.context(self.hook)
    }

    /// A security hook that asks a question takes no error, and gets "no".
    pub fn cancelled_verdict(&self) -> i32 {
        let verdict = self.hook.cancelled_verdict();
        let Returns::Within { least, most, .. } = self.returns else { return verdict };
        verdict.clamp(least, most)
    }

    pub fn has_heap(&self) -> bool {
        self.object.heap.is_some()
    }

    /// The row of the helper or kfunc that an instruction calls, for code that may sleep or not.
    pub fn row(&self, insn: &Insn, sleepable: bool) -> Option<&'static Helper> {
        let hook = Hook { sleepable, ..self.hook };
        match *insn {
            Insn::CallHelper(id) => helpers::find(hook, id),
            Insn::CallKernel(id) => *self
                .kfuncs
                .borrow_mut()
                .entry((id, sleepable))
                .or_insert_with(|| match self.object.externs.get(id)? {
                    Extern::Function(name) => kfuncs::find(hook, &self.program.target, name).ok(),
                    Extern::Variable { .. } | Extern::Address { .. } => None,
                }),
            _ => None,
        }
    }

    /// A callback may differ from its program in whether it can sleep.
    fn rows(&self, insn: &Insn) -> impl Iterator<Item = &'static Helper> {
        [false, true].into_iter().filter_map(|sleepable| self.row(insn, sleepable))
    }

    /// Whether an instruction runs a callback before it returns.
    fn repeats(&self, insn: &Insn) -> bool {
        let is_prompt =
            |arg: &Arg| matches!(arg, Arg::Callback(to) if !matches!(to.runs, Runs::Later { .. }));
        self.rows(insn).any(|row| row.args.iter().any(is_prompt))
    }

    /// A function's arguments depend on those of its callees, so each pass starts from the counts
    /// of the one before. Every count is an upper bound, so stopping at any pass is safe.
    fn analyse_functions(&self) -> Result<IdVec<FuncId, Function>, Finding> {
        let code = &self.code;
        let flows = code.functions().ids();
        let flows = flows.map(|id| Flow::with_repeats(code, id, |insn| self.repeats(insn)));
        let flows: IdVec<FuncId, Flow> = flows.collect::<Result<_, _>>().map_err(|error| {
            let message = format!("loops nest deeper than the limit of {MAX_LOOP_DEPTH}");
            Finding::new(ErrorCode::Limit, error.at, message)
        })?;
        // Its count of calls would be taken for that of the loop's rounds.
        for flow in flows.values() {
            let first = flow.blocks[Flow::ENTRY].first;
            let around = flow.loop_at(Flow::ENTRY).map(|id| &flow.loops[id].blocks);
            if self.repeats(&code[first]) && around.is_some_and(|all| all.end.0 > 1) {
                return Err(Finding::unsupported(first, "a jump to a call that starts a function"));
            }
        }
        let mut counts: IdVec<FuncId, usize> = vec![Reg::ARGS.len(); flows.len()].into();
        let mut solved = Vec::new();
        for _ in 0..MAX_FRAMES {
            let mut is_settled = true;
            solved.clear();
            for (id, flow) in flows.iter().rev() {
                let liveness = Liveness::new(code, flow, |insn| self.passed(insn, &counts));
                let live = liveness.at(Flow::ENTRY).regs;
                let count =
                    Reg::ARGS.iter().rposition(|&reg| live.contains(reg)).map_or(0, |at| at + 1);
                is_settled &= count == counts[id] || id == FuncId::ENTRY;
                counts[id] = count;
                solved.push(liveness);
            }
            if is_settled {
                break;
            }
        }
        let looping = self.looping(&flows);
        let parts = flows.into_iter().zip(solved.into_iter().rev()).zip(counts).zip(looping);
        let function = |(((flow, liveness), argument_count), may_loop)| Function {
            flow,
            liveness,
            argument_count,
            may_loop,
        };
        Ok(parts.map(function).collect())
    }

    fn looping(&self, flows: &IdVec<FuncId, Flow>) -> IdVec<FuncId, bool> {
        let mut looping: IdVec<FuncId, bool> =
            flows.values().iter().map(|flow| !flow.loops.is_empty()).collect();
        let mut calls = Vec::new();
        for (caller, function) in self.code.functions().iter() {
            for at in function.insns() {
                if let Insn::CallLocal(callee) = self.code[at] {
                    calls.push((caller, callee));
                }
            }
        }
        for &(caller, callee) in std::iter::repeat_n(&calls, MAX_FRAMES).flatten() {
            looping[caller] |= looping[callee];
        }
        looping
    }

    /// The registers that a call passes on.
    pub fn passed(&self, insn: &Insn, counts: &IdVec<FuncId, usize>) -> RegSet {
        let count = match *insn {
            Insn::CallHelper(_) | Insn::CallKernel(_) => {
                self.rows(insn).map(|row| row.args.len()).max().unwrap_or(0)
            }
            Insn::CallLocal(callee) => {
                counts[callee].max(self.signature(callee).map_or(0, |own| own.params.len()))
            }
            _ => return RegSet::default(),
        };
        Reg::ARGS.into_iter().take(count).collect()
    }
}

/// The object does not say what a replacement replaces, but the type of its context and the
/// helpers that it calls tell.
fn hook_of(program: &Program, code: &Code) -> Result<Hook, Finding> {
    let section = &program.section;
    let ask = |what: String| {
        Finding::new(ErrorCode::Unsupported, START, what)
            .help(format!("name its type, as in `--type {section}=xdp` or `--type {section}=tc`"))
    };
    let hook = program.hook;
    let hook =
        hook.ok_or_else(|| ask(format!("`{section}` is not the name of a type of program")))?;
    if hook.program_type != ProgramType::Ext {
        return Ok(hook);
    }
    let signature = program.globals.get(&START).ok_or_else(|| {
        Finding::unsupported(START, "a replacement whose parameters are not known")
            .help("build with `-g`, and give it only numbers and pointers as parameters")
    })?;
    let context = signature.params.iter().find_map(|param| match param {
        Param::Context(name) => Some(name.as_str()),
        _ => None,
    });
    // With no context it can use only what needs none.
    let sections = ["tc"].into_iter().chain(Hook::section_names());
    let hooks = sections.filter_map(Hook::of_section);
    let hooks = hooks.filter(|hook| context.is_none_or(|name| hook.context().name == name));
    let lacks = |hook: &Hook| {
        let is_lacking = |insn: &Insn| matches!(*insn, Insn::CallHelper(id) if helpers::find(*hook, id).is_none());
        code.insns().values().iter().any(is_lacking)
    };
    let found = hooks.min_by_key(lacks);
    found.ok_or_else(|| ask("cannot tell what type of program this replaces".into()))
}
