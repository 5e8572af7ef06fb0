//! The tables of the heap suite.

use kopsc::GuardCounts;

use super::workload::Operation;
use super::{Build, Each};
use crate::bench::report::{cells, geometric_mean, titles};

const WIDTH: usize = 28;

/// What was measured of one structure. Times are in nanoseconds.
pub struct Figures {
    pub name: &'static str,
    pub operations: Vec<(Operation, Each<f64>)>,
    /// A whole run with one request.
    pub single: Each<f64>,
    pub guards: GuardCounts,
}

/// By how many percent `own` takes longer than `rival`, in the geometric mean of some rows.
fn overhead(rows: &[Each<f64>], own: Build, rival: Build) -> Option<f64> {
    let ratios = rows.iter().map(|row| Some(row[own as usize] / row[rival as usize]));
    geometric_mean(ratios).map(|mean| (mean - 1.0) * 100.0)
}

fn share(part: u32, whole: u32) -> Option<f64> {
    (whole > 0).then(|| f64::from(part) * 100.0 / f64::from(whole))
}

fn print_heading(title: &str, left: &str, right: &str) {
    let builds = Build::ALL.map(Build::title);
    println!("{:WIDTH$}{left:>50}{right:>40}", "");
    println!("{title:WIDTH$}{}{}", titles(builds), titles(&builds[1..]));
}

fn print_operations(all: &[Figures], rows: &[Each<f64>]) {
    let overheads = |rows: &[Each<f64>]| {
        cells(Build::ALL[1..].iter().map(|&own| overhead(rows, own, Build::Native)), 1)
    };
    print_heading("operation", "ns per request", "% over native C");
    for figures in all {
        for (operation, times) in &figures.operations {
            let name = format!("{} {operation:?}", figures.name).to_lowercase();
            println!("{name:WIDTH$}{}{}", cells(times.map(Some), 1), overheads(&[*times]));
        }
    }
    println!("{:WIDTH$}{:50}{}\n", "geometric mean", "", overheads(rows));
}

fn print_singles(all: &[Figures]) {
    print_heading("one lookup in a packet", "ns per run", "ns over native C");
    for Figures { name, single, .. } in all {
        let more = single[1..].iter().map(|ns| Some(ns - single[0]));
        println!("{name:WIDTH$}{}{}", cells(single.map(Some), 1), cells(more, 1));
    }
}

fn print_guards(all: &[Figures], total: GuardCounts) {
    let groups = ["all accesses", "on arithmetic", "not in kflex.h"];
    println!("\n{:WIDTH$}{}", "", groups.map(|group| format!("{group:>20}")).concat());
    println!("{:WIDTH$}{}", "guards", titles(["count", "removed"].repeat(groups.len())));
    for (name, it) in all.iter().map(|it| (it.name, it.guards)).chain([("total", total)]) {
        let counts = [
            [it.accesses, it.removed],
            [it.on_arithmetic, it.removed_on_arithmetic],
            [it.own_on_arithmetic, it.own_removed_on_arithmetic],
        ];
        println!("{name:WIDTH$}{}", titles(counts.as_flattened()));
    }
}

pub fn print(all: &[Figures]) {
    let rows = Vec::from_iter(all.iter().flat_map(|it| &it.operations).map(|row| row.1));
    let guards: GuardCounts = all.iter().map(|it| it.guards).sum();
    print_operations(all, &rows);
    print_singles(all);
    print_guards(all, guards);
    println!();
    // As in the paper, whose allocator and locks are the kernel's, the target is for the structures.
    let removed = share(guards.own_removed_on_arithmetic, guards.own_on_arithmetic);
    for (title, figure, target) in [
        ("-O2 over native C", overhead(&rows, Build::O2, Build::Native), "at most 8"),
        ("cancellation checks", overhead(&rows, Build::O2, Build::NoPolls), "at most 3"),
        ("arithmetic guards removed", removed, "at least 80"),
    ] {
        println!("{title:WIDTH$}{}%   target: {target}%", cells([figure], 1));
    }
    let with_kflex = share(guards.removed_on_arithmetic, guards.on_arithmetic);
    println!("{:WIDTH$}{}%", "  counting kflex.h's code", cells([with_kflex], 1));
}

#[cfg(test)]
mod tests {
    use super::{Build, overhead};

    #[test]
    fn an_overhead_is_the_geometric_mean_of_its_rows() {
        let rows = [[10.0, 10.0, 0.0, 10.0, 0.0], [100.0, 121.0, 0.0, 121.0, 0.0]];
        assert!((overhead(&rows, Build::O2, Build::Native).unwrap() - 10.0).abs() < 1e-9);
        assert_eq!(overhead(&rows, Build::O2, Build::NoPolls), Some(0.0));
    }
}
