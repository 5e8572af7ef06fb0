//! Takes lines and inputs from a case for as long as it still fails.

use std::collections::VecDeque;

use anyhow::Result;
use kopsc_runner::Input;

use super::case::{Case, is_instruction};

/// Says of each of some cases whether it fails as the first did.
pub type Fails<'a> = &'a mut dyn FnMut(&[Case]) -> Result<Vec<bool>>;

/// What is gone leaves its place empty, so that an edit means the same after any other.
#[derive(Clone)]
struct Draft {
    lines: Vec<String>,
    inputs: Vec<Option<Input>>,
}

enum Edit {
    Remove(Vec<usize>),
    /// Makes a branch always jump.
    Jump(usize),
    DropInput(usize),
    /// Leaves an input only its packet.
    StripInput(usize),
}

impl Draft {
    fn with(&self, edit: &Edit) -> Self {
        let mut draft = self.clone();
        match *edit {
            Edit::Remove(ref lines) => lines.iter().for_each(|&line| draft.lines[line].clear()),
            Edit::Jump(line) => {
                draft.lines[line] = format!("ja {}", target(&self.lines[line]).unwrap_or_default());
            }
            Edit::DropInput(_) if self.inputs(|_| true).len() == 1 => {}
            Edit::DropInput(input) => draft.inputs[input] = None,
            Edit::StripInput(input) => {
                draft.inputs[input] =
                    draft.inputs[input].take().map(|it| Input::packet(it.packet.0));
            }
        }
        draft
    }

    /// The last come first, so that a value's uses go before the line that makes it.
    fn lines(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<usize> {
        (0..self.lines.len()).rev().filter(|&line| is_wanted(&self.lines[line])).collect()
    }

    fn inputs(&self, is_wanted: impl Fn(&Input) -> bool) -> Vec<usize> {
        let all = (0..self.inputs.len()).rev();
        all.filter(|&input| self.inputs[input].as_ref().is_some_and(&is_wanted)).collect()
    }

    /// What every edit that is kept makes smaller.
    fn size(&self) -> [usize; 4] {
        let (lines, branches) = (self.lines(|it| !it.is_empty()), self.lines(is_branch));
        [lines.len(), branches.len(), self.inputs(|_| true).len(), self.inputs(has_more).len()]
    }
}

fn target(line: &str) -> Option<&str> {
    line.rsplit_once(", ").filter(|_| line.starts_with('j')).map(|(_, target)| target)
}

fn is_branch(line: &str) -> bool {
    target(line).is_some()
}

fn has_more(input: &Input) -> bool {
    !(input.entries.is_empty() && input.links.is_empty() && input.heap.is_empty())
}

struct Shrinker<'a, 'b> {
    original: &'a Case,
    draft: Draft,
    /// How many cases the judge gets at once.
    width: usize,
    judge: Fails<'b>,
}

/// A `width` above 1 suits a judge that takes long to start, as a guest does.
pub fn shrink(original: &Case, width: usize, judge: Fails) -> Result<Case> {
    let lines = original.text.lines().map(String::from).collect();
    let draft = Draft { lines, inputs: original.inputs.iter().cloned().map(Some).collect() };
    let mut shrinker = Shrinker { original, draft, width, judge };
    loop {
        let before = shrinker.draft.size();
        shrinker.pass()?;
        if shrinker.draft.size() == before {
            return Ok(shrinker.case(&shrinker.draft));
        }
    }
}

impl Shrinker<'_, '_> {
    fn case(&self, draft: &Draft) -> Case {
        let lines = draft.lines.iter().filter(|line| !line.is_empty());
        let text = lines.flat_map(|line| [line, "\n"]).collect();
        Case {
            text,
            inputs: draft.inputs.iter().flatten().cloned().collect(),
            ..self.original.clone()
        }
    }

    fn pass(&mut self) -> Result<()> {
        let remove = |lines: &[usize]| Edit::Remove(lines.into());
        self.attempt(self.draft.inputs(|_| true).into_iter().map(Edit::DropInput))?;
        let mut size = self.draft.lines(is_instruction).len() / 2;
        while size > 3 {
            self.attempt(self.draft.lines(is_instruction).chunks(size).map(remove))?;
            size /= 2;
        }
        self.attempt(self.draft.lines(is_branch).into_iter().map(Edit::Jump))?;
        for size in [1, 3, 2] {
            self.attempt(self.draft.lines(is_instruction).windows(size).map(remove))?;
        }
        self.attempt(self.draft.inputs(has_more).into_iter().map(Edit::StripInput))?;
        let others = self.draft.lines(|line| !line.is_empty() && !is_instruction(line));
        self.attempt(others.chunks(1).map(remove))
    }

    fn fails(&mut self, drafts: &[Draft]) -> Result<Vec<bool>> {
        let cases = Vec::from_iter(drafts.iter().map(|draft| self.case(draft)));
        (self.judge)(&cases)
    }

    /// Tries each edit alone, and then keeps as many of the good ones as are good together.
    fn attempt(&mut self, edits: impl Iterator<Item = Edit>) -> Result<()> {
        let mut waiting = VecDeque::from_iter(edits);
        while !waiting.is_empty() {
            let tried = Vec::from_iter(waiting.drain(..self.width.min(waiting.len())));
            let alone = Vec::from_iter(tried.iter().map(|edit| self.draft.with(edit)));
            let good = tried.into_iter().zip(self.fails(&alone)?).filter(|(_, fails)| *fails);
            let good = Vec::from_iter(good.map(|(edit, _)| edit));
            let mut steps = Vec::<Draft>::new();
            for edit in &good {
                steps.push(steps.last().unwrap_or(&self.draft).with(edit));
            }
            let Some(later) = steps.get(1..) else { continue };
            let last = self.fails(later)?.iter().rposition(|&fails| fails).map_or(0, |at| at + 1);
            self.draft = steps.swap_remove(last);
            // The edit after the last has just been tried on this draft.
            waiting.extend(good.into_iter().skip(last + 2));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Case, shrink};

    /// It needs one of the two `neg`s, so edits that are each good are not good together.
    fn fails(case: &Case) -> bool {
        let has = |part| case.text.contains(part);
        has("neg") && has("be16") && (has("ja out") || has("jeq") && has("mov")) && has("out:")
    }

    #[test]
    fn a_wide_judge_is_asked_seldom_and_gives_as_small_a_case() {
        let filler = "add %r0, 1\n".repeat(50);
        let parts = [".cancel", "mov %r0, 0", "neg %r0", "jeq %r0, 0, out", "be16 %r0", "neg %r0"];
        let text = parts.map(|line| format!("{line}\n{filler}")).concat() + "unused:\nout:\n";
        let case = Case { text, ..Case::of_seed(0).unwrap() };
        let questions = [1, 512].map(|width| {
            let mut questions = 0;
            let mut judge = |cases: &[Case]| {
                questions += usize::from(!cases.is_empty());
                Ok(cases.iter().map(fails).collect())
            };
            let small = shrink(&case, width, &mut judge).unwrap();
            assert_eq!(
                (&*small.text, small.inputs.len()),
                ("neg %r0\nja out\nbe16 %r0\nout:\n", 1)
            );
            questions
        });
        assert!(questions[1] * 2 < questions[0], "{questions:?}");
    }
}
