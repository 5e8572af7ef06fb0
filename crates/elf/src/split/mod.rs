//! Copies the code that would see both heap and kernel pointers, so that each copy sees one kind.
//!
//! A heap access has a guard and any other has none, so no instruction may be both. Yet plain C asks
//! for it: a list that starts at a node on the stack, a function that hashes a key in the packet or
//! in the heap, or two assignments that the compiler has merged into one.
//!
//! The kinds here are guesses. Whatever they are, each copy does what its original does, and the
//! verifier checks the result like any other program.

mod kinds;
mod layout;
mod needs;

use std::collections::HashMap;

use kopsc_isa::{BlockId, Code, Flow, FuncId, IdVec, Insn, InsnId};

use self::kinds::{Guess, Key, Kinds};
use self::needs::Needs;
use crate::{Object, Program};

/// The most copies of one block in one copy of its function, and of one function.
const MAX_COPIES: usize = 16;

impl Object {
    /// Gives heap pointers and kernel pointers copies of their own of the code that both would reach.
    /// Reading an ELF object does so already. A program that would grow too much stays as it is.
    pub fn split_paths(&mut self) {
        for program in self.programs.iter_mut().filter(|_| self.heap.is_some()) {
            if let Some(split) = split(program) {
                *program = split;
            }
        }
    }
}

/// One copy of a block.
struct BlockCopy {
    block: BlockId,
    /// The copies that it jumps to and falls to.
    taken: Option<usize>,
    next: Option<usize>,
    /// The copy of a function that each of its calls leads to.
    calls: Vec<(InsnId, usize)>,
}

/// One copy of a function, whose entry is its first block.
struct FunctionCopy {
    function: FuncId,
    blocks: Vec<BlockCopy>,
}

/// Things that have been asked for, numbered in that order.
struct Wanted<T> {
    list: Vec<(T, Key)>,
    numbers: HashMap<T, Vec<usize>>,
}

impl<T: Copy + Eq + std::hash::Hash> Wanted<T> {
    fn new() -> Self {
        Self { list: Vec::new(), numbers: HashMap::new() }
    }

    fn number(&mut self, original: T, key: Key) -> Option<usize> {
        let copies = self.numbers.entry(original).or_default();
        copies.iter().copied().find(|&copy| self.list[copy].1 == key).or_else(|| {
            copies.push(self.list.len());
            self.list.push((original, key));
            (copies.len() <= MAX_COPIES).then_some(self.list.len() - 1)
        })
    }
}

struct Splitter<'a> {
    code: &'a Code,
    flows: &'a IdVec<FuncId, Flow>,
    guess: &'a Guess<'a>,
    needs: &'a Needs,
    functions: Wanted<FuncId>,
}

fn split(program: &Program) -> Option<Program> {
    let code = program.code().ok()?;
    let flows = code.functions().ids().map(|function| Flow::new(&code, function).ok());
    let flows: IdVec<FuncId, Flow> = flows.collect::<Option<_>>()?;
    let guess = Guess::new(program, &code, &flows)?;
    let needs = Needs::new(&code, &flows, &guess)?;
    let mut splitter = Splitter {
        code: &code,
        flows: &flows,
        guess: &guess,
        needs: &needs,
        functions: Wanted::new(),
    };
    for &root in &guess.roots {
        splitter.function_for(root, guess.at(root, Flow::ENTRY))?;
    }
    let mut copies = Vec::new();
    while let Some(&(function, key)) = splitter.functions.list.get(copies.len()) {
        copies.push(splitter.function(function, key)?);
    }
    layout::lay_out(program, &code, &flows, &copies)
}

impl Splitter<'_> {
    fn function_for(&mut self, function: FuncId, kinds: &Kinds) -> Option<usize> {
        self.functions.number(function, kinds.key(self.needs.at(function, Flow::ENTRY)))
    }

    fn function(&mut self, function: FuncId, key: Key) -> Option<FunctionCopy> {
        let (mut wanted, mut blocks) = (Wanted::new(), Vec::new());
        wanted.number(Flow::ENTRY, key)?;
        while let Some(&(id, key)) = wanted.list.get(blocks.len()) {
            let block = &self.flows[function].blocks[id];
            let mut kinds = self.guess.at(function, id).narrowed(self.needs.at(function, id), key);
            let mut calls = Vec::new();
            for at in block.insns() {
                if let Insn::CallLocal(callee) = self.code[at] {
                    calls.push((at, self.function_for(callee, &kinds.passed())?));
                }
                self.guess.step(&mut kinds, at);
            }
            let mut copy = |way: Option<BlockId>| match way {
                Some(to) => wanted.number(to, kinds.key(self.needs.at(function, to))).map(Some),
                None => Some(None),
            };
            blocks.push(BlockCopy {
                block: id,
                next: copy(block.next)?,
                taken: copy(block.taken)?,
                calls,
            });
        }
        Some(FunctionCopy { function, blocks })
    }
}
