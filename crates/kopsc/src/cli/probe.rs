//! `kopsc probe`.

use super::common::Outcome;

#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(_: &Args) -> anyhow::Result<Outcome> {
    anyhow::bail!("`kopsc probe` is not supported yet")
}
