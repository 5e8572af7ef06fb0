//! Works on many files at once, and hands on the results in order.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The usual stack of a main thread, so that a file needs no less with `-j 1` than without.
const STACK_BYTES: usize = 8 << 20;

#[derive(Debug, clap::Args)]
pub struct Jobs {
    /// Work on this many files at once [default: one for each CPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
}

impl Jobs {
    /// Gives `take` the result of `work` on each item, in the items' order, until it fails.
    pub fn run<T: Sync, R: Send>(
        &self,
        items: &[T],
        is_quiet: bool,
        work: impl Fn(&T) -> R + Sync,
        mut take: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        if items.len() <= 1 {
            return items.iter().map(work).try_for_each(take);
        }
        let jobs = self.jobs.or_else(|| thread::available_parallelism().ok());
        let bar = progress_bar(items.len(), "files", is_quiet);
        let (next, work) = (&AtomicUsize::new(0), &work);
        thread::scope(|scope| {
            let (sender, results) = mpsc::channel();
            for _ in 0..jobs.map_or(1, NonZero::get).min(items.len()) {
                let sender = sender.clone();
                let worker = move || {
                    loop {
                        let index = next.fetch_add(1, Ordering::Relaxed);
                        let Some(item) = items.get(index) else { return };
                        let Ok(()) = sender.send((index, work(item))) else { return };
                    }
                };
                let builder = thread::Builder::new().stack_size(STACK_BYTES);
                builder.spawn_scoped(scope, worker).context("cannot start a thread; lower `-j`")?;
            }
            drop(sender);
            let (mut waiting, mut due) = (BTreeMap::new(), 0);
            for (index, result) in results {
                bar.inc(1);
                waiting.insert(index, result);
                while let Some(result) = waiting.remove(&due) {
                    bar.suspend(|| take(result))?;
                    due += 1;
                }
            }
            Ok(())
        })
    }
}

/// It shows on a terminal, once it has moved.
pub fn progress_bar(count: usize, things: &str, is_quiet: bool) -> ProgressBar {
    if is_quiet || !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(&format!("[{{bar:30}}] {{pos}}/{{len}} {things}"));
    ProgressBar::new(count as u64)
        .with_style(style.expect("the template is valid").progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
}
