//! Keeps optimised IR clear of a fault in LLVM's x86 back end, which 19 and 22 both have.
//!
//! To use a scaled index, instruction selection rewrites `(x >> a) & b` in an address, and frees the
//! old node. If the same instruction has that value as an operand too, as in `table[i] = 8 * i`, it goes
//! on with the freed node: LLVM crashes, or silently takes another register. So each value that could
//! become such a node, and that has another use, goes through an empty piece of assembly.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

/// Selection looks through these for the parts of an address.
const SUMS: [&str; 5] = ["add", "sub", "or", "xor", "freeze"];
/// These may end up as a shift to the right. A call is that of an intrinsic, such as a rotate.
const SHIFTS: [&str; 5] = ["lshr", "ashr", "udiv", "sdiv", "call"];
/// These may merge with such a shift before them, up to [`MAX_MERGED`] in a row.
const MERGERS: [&str; 6] = ["and", "shl", "mul", "zext", "sext", "trunc"];
const MAX_MERGED: u32 = 6;

struct Definition<'a> {
    opcode: &'a str,
    /// All that follows the `=`.
    text: &'a str,
}

/// The values of one function, by their names.
#[derive(Default)]
struct Function<'a> {
    definitions: HashMap<&'a str, Definition<'a>>,
    uses: HashMap<&'a str, u32>,
}

/// The name that a line defines, if any, and the rest of it.
fn split(line: &str) -> (Option<&str>, &str) {
    match line.strip_prefix("  %").and_then(|rest| rest.split_once(" = ")) {
        Some((name, text)) => (Some(name), text),
        None => (None, line),
    }
}

fn operands(text: &str) -> impl Iterator<Item = &str> {
    text.split('%').skip(1).filter_map(|rest| rest.split([' ', ',', ')', ']']).next())
}

impl<'a> Function<'a> {
    fn new(text: &'a str) -> Self {
        let mut function = Self::default();
        for (name, text) in text.lines().filter(|line| line.starts_with("  ")).map(split) {
            operands(text).for_each(|operand| *function.uses.entry(operand).or_default() += 1);
            let opcode = text.trim_start_matches("tail ").split(' ').next().unwrap_or_default();
            let is_plain_call = opcode == "call" && !text.contains("@llvm.");
            function.definitions.extend(
                name.filter(|_| !is_plain_call).map(|it| (it, Definition { opcode, text })),
            );
        }
        function
    }

    /// Whether a value comes of a shift, and it or one in between has another use.
    fn is_at_risk(&self, name: &str, is_shared: bool, merged: u32) -> bool {
        let Some(&Definition { opcode, text }) = self.definitions.get(name) else { return false };
        let is_shared = is_shared || self.uses[name] > 1;
        let may_merge =
            merged < MAX_MERGED && (MERGERS.contains(&opcode) || SHIFTS.contains(&opcode));
        is_shared && SHIFTS.contains(&opcode)
            || may_merge && operands(text).any(|it| self.is_at_risk(it, is_shared, merged + 1))
    }

    /// The parts of addresses that are at risk. An index with a scale makes a node of its own, which
    /// may be one that is there already.
    fn shielded(&self) -> HashSet<&'a str> {
        let addresses = self
            .definitions
            .values()
            .filter(|it| ["getelementptr", "inttoptr"].contains(&it.opcode));
        let is_scaled =
            |it: &Definition| it.opcode == "getelementptr" && !it.text.contains(" i8, ptr ");
        let parts =
            addresses.flat_map(|it| operands(it.text).map(move |part| (part, is_scaled(it))));
        let (mut pending, mut seen, mut found) =
            (Vec::from_iter(parts), HashSet::new(), HashSet::new());
        while let Some((name, is_scaled)) = pending.pop() {
            match self.definitions.get(name).filter(|_| seen.insert((name, is_scaled))) {
                Some(sum) if SUMS.contains(&sum.opcode) => {
                    pending.extend(operands(sum.text).map(|part| (part, is_scaled)));
                }
                Some(part) if part.opcode != "trunc" && part.text.contains(" i64") => {
                    found.extend(self.is_at_risk(name, is_scaled, 0).then_some(name));
                }
                _ => {}
            }
        }
        found
    }
}

/// The module with its values at risk shielded, unless it has none.
pub(crate) fn shield(ir: &str) -> Option<String> {
    let functions = ir.split_inclusive("\n}\n").map(|text| (text, Function::new(text).shielded()));
    let functions = Vec::from_iter(functions);
    functions.iter().any(|(_, shielded)| !shielded.is_empty()).then_some(())?;
    let mut out = String::with_capacity(ir.len());
    for (text, shielded) in functions {
        for line in text.lines() {
            let _ = match split(line) {
                (Some(name), text) if shielded.contains(name) => writeln!(
                    out,
                    "  %bare.{name} = {text}\n  \
                     %{name} = call i64 asm \"\", \"=r,0\"(i64 %bare.{name}) nounwind memory(none)"
                ),
                _ => writeln!(out, "{line}"),
            };
        }
    }
    Some(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shielded(body: &str) -> Vec<String> {
        let text: String = body.split("; ").map(|line| format!("  {line}\n")).collect();
        Function::new(&text).shielded().into_iter().map(String::from).collect()
    }

    #[test]
    fn only_a_shifted_part_of_an_address_with_another_use_is_shielded() {
        let index = "%0 = lshr i64 %x, 58; %i = and i64 %0, 56; %o = or disjoint i64 %i, 64";
        let place = "%q = getelementptr i8, ptr %p, i64 %o";
        assert_eq!(shielded(&format!("{index}; {place}; store i64 %i, ptr %q")), ["i"]);
        assert!(shielded(&format!("{index}; {place}; store i64 %x, ptr %q")).is_empty());
        assert!(shielded(&format!("{index}; store i64 %i, ptr %p")).is_empty());
        let guard = format!("%o = and i64 %x, 4294967295; {place}; store i64 %o, ptr %q");
        assert!(shielded(&guard).is_empty());
        let scaled = "%i = lshr i64 %x, 61; %q = getelementptr [8 x i8], ptr %p, i64 %i";
        assert_eq!(shielded(scaled), ["i"]);
    }
}
