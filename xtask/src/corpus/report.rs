//! The list of programs, and the totals and ratios of each folder.

use std::collections::BTreeMap;
use std::time::Duration;

use kopsc::{Verdict, printable};

use super::{Answer, ObjectRow, ProgramRow};

type Rival = fn(&ProgramRow) -> Option<&Answer>;
const RIVALS: [(&str, Rival); 2] =
    [("kernel", |row| row.kernel.as_ref()), ("PREVAIL", |row| row.prevail.as_ref())];

/// Prints why kopsc cannot read an object, and with `list` a line for each program.
pub fn print_object(object: &ObjectRow, list: bool) {
    let path = object.found.path.to_string_lossy();
    let path = printable(&path);
    if let Some(error) = &object.error {
        println!("{path}: unreadable: {}", printable(error));
    }
    for row in object.programs.iter().filter(|_| list) {
        let verdict = format!("{:?}", row.kopsc.verdict).to_lowercase();
        print!("{path} {}\tkopsc {verdict} {} us", printable(&row.kopsc.name), row.kopsc.time_us);
        for (name, rival) in RIVALS {
            match rival(row) {
                None => {}
                Some(Answer::Accepted(time)) => print!("\t{name} accepted {} us", time.as_micros()),
                Some(Answer::Rejected(time)) => print!("\t{name} rejected {} us", time.as_micros()),
                Some(Answer::OutOfTime(time)) => print!("\t{name} ended after {time:?}"),
                Some(Answer::Absent(reason)) => print!("\t{name}: {}", printable(reason)),
            }
        }
        println!();
    }
}

pub fn print_totals(objects: &[ObjectRow]) {
    let mut folders = BTreeMap::<_, Vec<_>>::new();
    for object in objects {
        let name = printable(&object.found.group.to_string_lossy()).to_string();
        folders.entry(name).or_default().push(object);
    }
    let mut groups: Vec<_> = folders.into_iter().collect();
    if groups.len() > 1 {
        groups.push(("all".into(), objects.iter().collect()));
    }
    let width = groups.iter().map(|(name, _)| name.chars().count()).fold(8, usize::max);
    let line = |name: &str, cells: &[String]| {
        println!("{name:width$}{}", cells.iter().map(|c| format!("{c:>13}")).collect::<String>());
    };
    let head = |name: &str, titles: [&str; 7]| {
        println!();
        line(name, &titles.map(String::from));
    };
    head(
        "kopsc",
        ["objects", "unreadable", "accepted", "rejected", "unsupported", "read ms", "verify ms"],
    );
    groups.iter().for_each(|(name, objects)| line(name, &own_cells(objects)));
    let programs = || objects.iter().flat_map(|object| &object.programs);
    for (name, rival) in RIVALS {
        if programs().any(|row| rival(row).is_some()) {
            let titles =
                ["asked", "accepted", "compared", "its ms", "kopsc's ms", "ratio", "with read"];
            head(name, titles);
            groups.iter().for_each(|(name, all)| line(name, &Versus::new(all, rival).cells()));
        }
    }
    println!(
        "\nread: parsing, linking and CO-RE. compared: kopsc accepts it, and the other has a time.\n\
         ratio: kopsc's verification time over the other's. with read: with its objects' reading."
    );
}

fn ms(time: Duration) -> String {
    format!("{:.2}", time.as_secs_f64() * 1e3)
}

fn own_cells(objects: &[&ObjectRow]) -> [String; 7] {
    let programs = || objects.iter().flat_map(|object| &object.programs);
    let count = |verdict| programs().filter(|row| row.kopsc.verdict == verdict).count().to_string();
    [
        objects.len().to_string(),
        objects.iter().filter(|object| object.error.is_some()).count().to_string(),
        count(Verdict::Accepted),
        count(Verdict::Rejected),
        count(Verdict::Unsupported),
        ms(objects.iter().map(|object| object.reading).sum()),
        ms(programs().map(ProgramRow::time).sum()),
    ]
}

/// kopsc against one rival. The times are those of the compared programs. A program that kopsc
/// refuses is not among them, since giving up early is no speed.
#[derive(Default)]
struct Versus {
    asked: usize,
    accepted: usize,
    compared: usize,
    rival: Duration,
    kopsc: Duration,
    reading: Duration,
}

impl Versus {
    fn new(objects: &[&ObjectRow], rival: Rival) -> Self {
        let mut sum = Self::default();
        for object in objects {
            let before = sum.compared;
            for (row, answer) in object.programs.iter().filter_map(|row| Some((row, rival(row)?))) {
                sum.asked += 1;
                sum.accepted += usize::from(matches!(answer, Answer::Accepted(_)));
                if let Some(time) = answer.time().filter(|_| row.is_accepted()) {
                    sum.compared += 1;
                    sum.rival += time;
                    sum.kopsc += row.time();
                }
            }
            if sum.compared > before {
                sum.reading += object.reading;
            }
        }
        sum
    }

    fn cells(&self) -> [String; 7] {
        let ratio = |time: Duration| match self.rival {
            Duration::ZERO => "-".into(),
            rival => format!("{:.4}", time.div_duration_f64(rival)),
        };
        [
            self.asked.to_string(),
            self.accepted.to_string(),
            self.compared.to_string(),
            ms(self.rival),
            ms(self.kopsc),
            ratio(self.kopsc),
            ratio(self.kopsc + self.reading),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::super::find::Found;
    use super::{Answer, Duration, ObjectRow, ProgramRow, RIVALS, Versus};

    #[test]
    fn ratios_take_only_what_both_sides_have_timed() {
        let ms = Duration::from_millis;
        let program = |text, answer| {
            let mut kopsc = kopsc::check(&kopsc::Object::from_text("a.s", text).unwrap()).remove(0);
            kopsc.time_us = 1000;
            ProgramRow { kopsc, kernel: Some(answer), prevail: None }
        };
        let object = |programs| {
            let found = Found { path: "a.o".into(), group: "".into(), may_load: true };
            ObjectRow { found, reading: ms(3), error: None, programs }
        };
        let (safe, unset) = ("mov %r0, 2\nexit", "exit");
        let timed = object(vec![
            program(safe, Answer::Accepted(ms(4))),
            program(safe, Answer::Rejected(ms(6))),
            program(unset, Answer::Accepted(ms(500))),
        ]);
        let untimed = object(vec![program(safe, Answer::Absent("no".into()))]);
        let cells = Versus::new(&[&timed, &untimed], RIVALS[0].1).cells();
        assert_eq!(cells, ["4", "2", "2", "10.00", "2.00", "0.2000", "0.5000"]);
        assert_eq!(Versus::new(&[&untimed], RIVALS[0].1).cells()[5], "-");
    }
}
