//! Collects instructions and labels, and lays them out.

use kopsc_elf::{FaultSite, Native, Origin, Reloc, RelocKind, Target};
use kopsc_isa::InsnId;

use crate::TooLarge;
use crate::inst::{Inst, JUMP_BITS, Test, fits};

/// A place in the code.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label(usize);

#[derive(Clone, Copy)]
enum Item {
    Word(u32),
    Jump {
        links: bool,
        to: Label,
    },
    /// One that is far is the inverse branch over a jump.
    Branch {
        test: Test,
        to: Label,
        is_far: bool,
    },
}

impl Item {
    fn words(self) -> i64 {
        1 + i64::from(matches!(self, Self::Branch { is_far: true, .. }))
    }
}

/// Code that is being written. Until it is finished, a position is an index of `items`.
#[derive(Default)]
pub(crate) struct Asm {
    items: Vec<Item>,
    labels: Vec<Option<usize>>,
    relocs: Vec<(usize, Reloc)>,
    origins: Vec<(usize, Option<InsnId>)>,
    probes: Vec<usize>,
}

/// Finished code.
pub(crate) struct Assembled {
    /// Its text, relocations, origins and exception entries.
    pub native: Native,
    labels: Vec<Option<u32>>,
}

impl Assembled {
    pub fn offset(&self, label: Label) -> u32 {
        self.labels[label.0].expect("the label is bound")
    }
}

impl Asm {
    pub fn push(&mut self, inst: Inst) {
        self.items.push(Item::Word(inst.encode()));
    }

    pub fn push_relocated(&mut self, inst: Inst, kind: RelocKind, target: Target, addend: i64) {
        self.relocs.push((self.items.len(), Reloc { offset: 0, kind, target, addend }));
        self.push(inst);
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0] = Some(self.items.len());
    }

    /// A new label for the next instruction.
    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.bind(label);
        label
    }

    pub fn jump(&mut self, to: Label) {
        self.items.push(Item::Jump { links: false, to });
    }

    pub fn call(&mut self, to: Label) {
        self.items.push(Item::Jump { links: true, to });
    }

    pub fn branch(&mut self, test: Test, to: Label) {
        self.items.push(Item::Branch { test, to, is_far: true });
    }

    /// Gives the last instruction an exception entry that goes on after it.
    pub fn skip_on_fault(&mut self) {
        self.probes.push(self.items.len() - 1);
    }

    /// Says what the next instructions stand for.
    pub fn origin(&mut self, insn: Option<InsnId>) {
        self.origins.pop_if(|last| last.0 == self.items.len());
        self.origins.push((self.items.len(), insn));
    }

    /// Where each item starts and the last ends, in instructions.
    fn positions(&self) -> Vec<i64> {
        let ends = self.items.iter().scan(0, |end, item| {
            *end += item.words();
            Some(*end)
        });
        [0].into_iter().chain(ends).collect()
    }

    /// A branch that reaches while all are far still does when some have shrunk. So one pass is
    /// enough, at the price of a few that are far without need.
    fn shorten_branches(&mut self) {
        let positions = self.positions();
        for (item, at) in self.items.iter_mut().zip(&positions) {
            if let Item::Branch { test, to, is_far } = item {
                let to = self.labels[to.0].expect("the label is bound");
                *is_far = !fits(positions[to] - at, test.distance_bits());
            }
        }
    }

    pub fn finish(mut self) -> Result<Assembled, TooLarge> {
        self.shorten_branches();
        let positions = self.positions();
        if !fits(positions[self.items.len()], JUMP_BITS) {
            return Err(TooLarge);
        }
        let offset = |item: usize| positions[item] as u32 * 4;
        let labels = self.labels.iter().map(|item| item.map(offset)).collect();
        let mut code = Assembled { native: Native::default(), labels };
        let mut text = Vec::with_capacity(offset(self.items.len()) as usize);
        let mut put = |word: u32| text.extend(word.to_le_bytes());
        for (&item, &at) in self.items.iter().zip(&positions) {
            let distance = |to| (code.offset(to) / 4) as i32 - at as i32;
            match item {
                Item::Word(word) => put(word),
                Item::Jump { links, to } => {
                    put(Inst::Jump { links, distance: distance(to) }.encode());
                }
                Item::Branch { test, to, is_far: false } => {
                    put(Inst::Branch { test, distance: distance(to) }.encode());
                }
                Item::Branch { test, to, is_far: true } => {
                    put(Inst::Branch { test: test.inverse(), distance: 2 }.encode());
                    put(Inst::Jump { links: false, distance: distance(to) - 1 }.encode());
                }
            }
        }
        self.origins.pop_if(|last| last.0 == self.items.len());
        let origins = self.origins.iter().map(|&(at, insn)| Origin { offset: offset(at), insn });
        let relocs = self.relocs.iter().map(|&(at, reloc)| Reloc { offset: offset(at), ..reloc });
        code.native =
            Native { text, origins: origins.collect(), relocs: relocs.collect(), ..code.native };
        let faults =
            self.probes.iter().map(|&at| FaultSite { offset: offset(at), fixup: offset(at + 1) });
        code.native.faults = faults.collect();
        Ok(code)
    }
}
