//! Prints the pages of the codes.

use std::io::{self, Write};

use anyhow::Context;
use kopsc::Page;
use serde_json::{Value, json};

use crate::cli::common::Format;

pub fn list(format: Format) -> io::Result<()> {
    if format == Format::Json {
        return print_json(Page::ALL);
    }
    let mut out = io::stdout().lock();
    Page::ALL.iter().try_for_each(|page| writeln!(out, "{}  {}", page.code, page.title()))
}

pub fn print(code: &str, format: Format) -> anyhow::Result<()> {
    let page = Page::of(code)
        .with_context(|| format!("there is no code `{code}`; `kopsc explain` lists the codes"))?;
    match format {
        Format::Human => io::stdout().write_all(page.text.as_bytes())?,
        Format::Json => print_json(&[*page])?,
    }
    Ok(())
}

fn print_json(pages: &[Page]) -> io::Result<()> {
    let entry = |page: &Page| json!({"code": page.code, "title": page.title(), "text": page.text});
    let codes: Vec<Value> = pages.iter().map(entry).collect();
    writeln!(io::stdout(), "{}", json!({"version": 1, "codes": codes}))
}
