//! Safe XDP programs of any size, each of which repeats one kind of code.

use super::elf::MAPS;

/// It leaves the context in `r6`, an unknown number in `r7`, and zero in `r8` and in a key.
const START: &str = "mov %r6, %r1\nldxw %r7, [%r6+12]\nmov %r8, 0\nstxw [%r10-4], %r8\n";
/// It keeps both numbers live to the end.
const END: &str = "out:\nmov %r0, %r7\nxor %r0, %r8\nand %r0, 3\nexit\n";
/// Makes `r7` a new unknown number, so that no branch decides a later one.
const FRESH: &str = "ldxw %r7, [%r6+16]\n";
const MIX: &str = "mov %r0, %r1\njlt %r0, 1000, +1\nand %r0, 255\nadd %r0, 1\nexit\n";

pub struct Shape {
    pub name: &'static str,
    /// What comes before the first unit.
    start: fn() -> String,
    /// One unit of the entry function, given its number.
    unit: fn(usize) -> String,
    /// The function that the unit brings along.
    function: fn(usize) -> String,
}

const fn shape(name: &'static str, unit: fn(usize) -> String) -> Shape {
    Shape { name, start: String::new, unit, function: |_| String::new() }
}

pub const LOOKUPS: Shape = shape("lookups", |n| {
    format!(
        "stxw [%r10-4], %r7\nmov %r2, %r10\nadd %r2, -4\nlddw %r1, map {}
             call map_lookup_elem\njeq %r0, 0, +2\nldxdw %r7, [%r0+0]\nadd %r8, 1\n",
        n % MAPS
    )
});

pub const SHAPES: [Shape; 10] = [
    shape("arithmetic", |n| {
        format!("add %r8, %r7\nmul %r8, 31\nmov %r1, %r8\nrsh %r1, 7\nxor %r7, %r1\nadd %r7, {n}\n")
    }),
    shape("diamonds", |n| {
        format!("{FRESH}jgt %r7, {n}, +2\nadd %r8, 1\nja +1\nadd %r8, {}\n", 2 + n % 5)
    }),
    Shape {
        start: || "ldxw %r2, [%r6+0]\nldxw %r3, [%r6+4]\n".into(),
        ..shape("packet-cursor", |_| {
            "add %r2, 2\njle %r2, %r3, +1\nja32 out\nldxh %r1, [%r2-2]\nadd %r8, %r1\n".into()
        })
    },
    shape("packet-offsets", |_| {
        "ldxw %r2, [%r6+0]\nldxw %r3, [%r6+4]\nand %r7, 1023\nadd %r2, %r7\nmov %r4, %r2
         add %r4, 2\njle %r4, %r3, +1\nja32 out\nldxh %r7, [%r2+0]\n"
            .into()
    }),
    LOOKUPS,
    shape("loops", |n| {
        format!("mov %r1, 0\nadd %r8, %r1\nxor %r7, %r8\nadd %r1, 1\njlt %r1, {}, -4\n", 8 + n % 57)
    }),
    Shape {
        function: |n| format!("f{n}:\n{MIX}"),
        ..shape("functions", |n| format!("{FRESH}mov %r1, %r7\ncall local f{n}\nadd %r8, %r0\n"))
    },
    Shape {
        function: |n| if n == 0 { format!("f:\n{MIX}") } else { String::new() },
        ..shape("calls", |_| format!("{FRESH}mov %r1, %r7\ncall local f\nadd %r8, %r0\n"))
    },
    Shape {
        start: || (1..=64).map(|slot| format!("{FRESH}stxdw [%r10-{}], %r7\n", 8 * slot)).collect(),
        ..shape("stack", |n| {
            let (read, written) = (8 + 8 * (n % 64), 8 + 8 * (n * 7 % 64));
            format!(
                "{FRESH}ldxdw %r1, [%r10-{read}]\nadd %r8, %r1\njgt %r7, {n}, +1
                 stxdw [%r10-{written}], %r7\n"
            )
        })
    },
    shape("ladder", |n| format!("jne %r7, {n}, +2\nmov %r8, {}\nja32 out\n", n * 37 % 1009)),
];

/// How many slots some lines assemble to.
fn slots(text: &str) -> usize {
    text.lines().filter(|line| !line.ends_with(':')).count() + text.matches("lddw").count()
}

impl Shape {
    /// The text of a program with `size` slots, or with the fewest that the shape allows.
    pub fn text(&self, size: usize) -> String {
        let (mut entry, mut functions) = (format!("{START}{}", (self.start)()), String::new());
        let mut left = size.saturating_sub(slots(&entry) + slots(END));
        for n in 0.. {
            let (unit, function) = ((self.unit)(n), (self.function)(n));
            let Some(rest) = left.checked_sub(slots(&unit) + slots(&function)) else { break };
            entry += &unit;
            functions += &function;
            left = rest;
        }
        entry + &"add %r8, 1\n".repeat(left) + END + &functions
    }
}

#[cfg(test)]
mod tests {
    use kopsc::{Object, Verdict};

    #[test]
    fn each_shape_is_safe_and_has_the_size_asked_for() {
        for shape in &super::SHAPES {
            let file = crate::scale::elf::write(&shape.text(1000), 1).unwrap().write().unwrap();
            let object = Object::read(&file).unwrap();
            let direct = kopsc_isa::text::assemble(&shape.text(1000), &object).unwrap();
            assert_eq!(object.programs[0].slots, direct.slots, "{}", shape.name);
            assert_eq!(direct.slots.len(), 1000, "{}", shape.name);
            let report = &kopsc::check(&object)[0];
            assert_eq!(report.verdict, Verdict::Accepted, "{}: {report:?}", shape.name);
        }
    }
}
