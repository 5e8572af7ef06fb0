//! `kopsc header`

use std::io::{self, Write};

use kopsc::Header;

use super::common::Outcome;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print kflex_user.h, for processes that share a heap
    #[arg(long)]
    user: bool,
}

pub fn run(args: &Args) -> anyhow::Result<Outcome> {
    let header = if args.user { Header::User } else { Header::Program };
    io::stdout().write_all(header.text().as_bytes())?;
    Ok(Outcome::Fine)
}
