//! A comparison as one page, side by side. It has no script and loads nothing.

use std::fmt::{self, Display, Formatter, Write};

use super::{Diff, FunctionDiff, LineDiff, Row, Side, Sides};
use crate::inspect::totals::count;
use crate::inspect::{Machine, Size};
use crate::printable;

const STYLE: &str = include_str!("page.css");

/// Text that stays text, in an element or in a quoted attribute.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        printable(self.0).chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            _ => f.write_char(c),
        })
    }
}

impl Diff<'_> {
    /// A whole HTML document.
    pub fn html(&self) -> String {
        let mut page = String::new();
        self.write_page(&mut page).expect("a string takes any text");
        page
    }

    fn write_page(&self, page: &mut String) -> fmt::Result {
        let (left, right) = (Text(self.sides.left.name), Text(self.sides.right.name));
        writeln!(
            page,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" \
               content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>kopsc diff: {left} and {right}</title>\n<style>\n{STYLE}</style>\n</head>\n\
             <body>\n<h1>kopsc diff: {}</h1>",
            self.verdict()
        )?;
        self.notes
            .iter()
            .try_for_each(|note| writeln!(page, "<p class=\"note\">Note: {}</p>", Text(note)))?;
        self.write_sizes(page)?;
        if !self.same {
            page.push_str(
                "<label><input type=\"checkbox\" id=\"changes\"> Show only the lines that differ</label>\n",
            );
        }
        page.push_str("<header>");
        self.sides.as_ref().into_array().iter().try_for_each(|side| write_side(page, side))?;
        page.push_str("</header>\n");
        let functions = self.programs.iter().flat_map(|program| {
            program.functions.iter().map(move |function| (program.title(function), function))
        });
        for (number, (title, function)) in functions.enumerate() {
            write_function(page, number, &title, function, self.same || !function.same)?;
        }
        writeln!(page, "</body>\n</html>")
    }

    fn write_sizes(&self, page: &mut String) -> fmt::Result {
        let columns = "<th>left</th><th>right</th><th>change</th>";
        writeln!(
            page,
            "<table class=\"sizes\">\n<thead><tr><th rowspan=\"2\">Function</th>\
             <th colspan=\"3\">Instructions</th><th colspan=\"3\">Bytes</th></tr>\
             <tr>{columns}{columns}</tr></thead>"
        )?;
        let sizes = self.sizes();
        for (number, (name, size)) in sizes.iter().enumerate() {
            match number + 1 < sizes.len() {
                true => write!(page, "<tr><th><a href=\"#f{number}\">{}</a></th>", Text(name))?,
                false => page.push_str("<tr class=\"total\"><th>Total</th>"),
            }
            size.cells().iter().try_for_each(|cell| write!(page, "<td>{cell}</td>"))?;
            page.push_str("</tr>\n");
        }
        writeln!(page, "</table>")
    }
}

fn write_side(page: &mut String, side: &Side) -> fmt::Result {
    write!(page, "<div><b>{}</b> <span>{}</span></div>", Text(side.name), Text(&side.about))
}

fn class(same: bool) -> &'static str {
    if same { "same" } else { "differs" }
}

fn write_function(
    page: &mut String,
    number: usize,
    title: &str,
    function: &FunctionDiff,
    is_open: bool,
) -> fmt::Result {
    let state = match function.size.into_array() {
        [_, None] => "only on the left",
        [None, _] => "only on the right",
        _ => class(function.same),
    };
    writeln!(
        page,
        "<details id=\"f{number}\" class=\"{}\"{}><summary><b>{}</b> <span>{state}</span></summary>\n\
         <table class=\"code\"><col class=\"at\"><col><col class=\"at\"><col>",
        class(function.same),
        if is_open { " open" } else { "" },
        Text(title)
    )?;
    function.lines.iter().try_for_each(|line| write_line(page, line))?;
    writeln!(page, "</table></details>")
}

fn write_line(page: &mut String, line: &LineDiff) -> fmt::Result {
    write!(page, "<tbody class=\"{}\"><tr class=\"source\">", class(line.same))?;
    let size =
        |side: fn(Row<'_>) -> Option<&Machine>| line.rows.iter().copied().filter_map(side).sum();
    let sizes = Sides::<Size>::new(size(|row| row.code.left), size(|row| row.code.right));
    for (source, size) in line.source.zip(sizes).into_array() {
        write!(
            page,
            "<th colspan=\"2\"><span class=\"size\">{}</span>",
            count(size.bytes, "byte")
        )?;
        if let Some(source) = source {
            let (file, place) = (source.file.as_deref().unwrap_or_default(), source.place());
            write!(
                page,
                "<span class=\"place\" title=\"{}\">{}</span> ",
                Text(file),
                Text(&place)
            )?;
            write!(page, "<bdi dir=\"ltr\">{}</bdi>", Text(&source.text))?;
        }
        page.push_str("</th>");
    }
    page.push_str("</tr>\n");
    for row in &line.rows {
        page.push_str("<tr>");
        for (machine, tag) in row.code.into_array().into_iter().zip(["del", "ins"]) {
            write_cells(page, machine, (!row.same).then_some(tag))?;
        }
        page.push_str("</tr>\n");
    }
    writeln!(page, "</tbody>")
}

/// `change` is the element that marks it, if it is not on the other side.
fn write_cells(page: &mut String, machine: Option<&Machine>, change: Option<&str>) -> fmt::Result {
    let Some(Machine { offset, text, bytes, .. }) = machine else {
        return write!(page, "<td colspan=\"2\" class=\"none\"></td>");
    };
    let (text, bytes) = (Text(text), Text(bytes.as_deref().unwrap_or_default()));
    match change {
        None => write!(page, "<td title=\"{bytes}\">{offset:x}</td><td>{text}</td>"),
        Some(tag) => write!(
            page,
            "<td class=\"{tag}\" title=\"{bytes}\">{offset:x}</td><td class=\"{tag}\"><{tag}>{text}</{tag}></td>"
        ),
    }
}
