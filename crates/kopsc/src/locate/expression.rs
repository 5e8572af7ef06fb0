//! Finds the expression at a column of a line of C.
//!
//! A compiler gives each instruction one column: that of a member's name, of an operator, or of the
//! start of a call or a subscript. One line is too little to parse, so this goes by brackets and by
//! the precedence of operators.

use std::ops::Range;

/// Binary operators, from the loosest to the tightest.
const OPERATORS: [&[&str]; 10] = [
    &["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="],
    &["?", ":"],
    &["||"],
    &["&&"],
    &["|", "^", "&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];
const ASSIGNMENT: usize = 0;
/// The loosest operators inside one test of a condition.
const TEST: usize = 4;
/// Tighter than any binary operator.
const OPERAND: usize = OPERATORS.len();

const CONDITIONALS: [&str; 4] = ["if", "for", "while", "switch"];
const KEYWORDS: [&str; 9] =
    ["if", "else", "for", "while", "do", "switch", "case", "return", "goto"];

/// What the instruction at a column does, which decides how much of the line is its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It touches memory: the left side of an assignment.
    Access,
    /// It branches: a whole comparison.
    Test,
    /// Anything else.
    Other,
}

/// A line, as words, literals and operators.
pub struct Line<'a> {
    text: &'a str,
    tokens: Vec<Range<usize>>,
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn token_len(rest: &str) -> usize {
    let first = rest.chars().next().unwrap_or_default();
    if is_word(first) {
        return rest.find(|c| !is_word(c)).unwrap_or(rest.len());
    }
    if first == '"' || first == '\'' {
        let mut is_escaped = false;
        let mut is_end = |c| {
            !std::mem::replace(&mut is_escaped, false) && {
                is_escaped = c == '\\';
                c == first
            }
        };
        return rest[1..].find(&mut is_end).map_or(rest.len(), |end| end + 2);
    }
    let operators = OPERATORS.into_iter().flatten().chain(&["->", "++", "--"]);
    let lengths = operators.filter(|op| rest.starts_with(**op)).map(|op| op.len());
    lengths.max().unwrap_or(first.len_utf8())
}

impl<'a> Line<'a> {
    pub fn new(text: &'a str) -> Self {
        let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
        while !rest.is_empty() && !rest.starts_with("//") {
            let start = text.len() - rest.len();
            let end = match rest.strip_prefix("/*") {
                Some(comment) => comment.find("*/").map_or(text.len(), |end| start + end + 4),
                None => {
                    tokens.push(start..start + token_len(rest));
                    tokens[tokens.len() - 1].end
                }
            };
            rest = text[end..].trim_start();
        }
        Self { text, tokens }
    }

    /// The token, or "" outside the line.
    fn get(&self, index: usize) -> &'a str {
        self.tokens.get(index).map_or("", |token| &self.text[token.clone()])
    }

    fn before(&self, index: usize) -> &'a str {
        self.get(index.wrapping_sub(1))
    }

    fn bytes(&self, tokens: Range<usize>) -> Option<Range<usize>> {
        let tokens = self.tokens.get(tokens)?;
        Some(tokens.first()?.start..tokens.last()?.end)
    }

    /// The line without its indentation and comments.
    pub fn code(&self) -> Option<Range<usize>> {
        self.bytes(0..self.tokens.len())
    }

    pub fn has_word(&self, word: &str) -> bool {
        (0..self.tokens.len()).any(|i| self.get(i) == word && !matches!(self.before(i), "." | "->"))
    }

    fn is_name(&self, index: usize) -> bool {
        let token = self.get(index);
        token.starts_with(|c| is_word(c) || c == '"' || c == '\'') && !KEYWORDS.contains(&token)
    }

    /// The bracket that matches one, if it is on this line.
    fn partner(&self, index: usize) -> Option<usize> {
        let mut depth = 0;
        let closes = |at: &usize| {
            depth += i32::from(matches!(self.get(*at), "(" | "["));
            depth -= i32::from(matches!(self.get(*at), ")" | "]"));
            depth == 0
        };
        match self.get(index) {
            "(" | "[" => (index..self.tokens.len()).find(closes),
            _ => (0..=index).rev().find(closes),
        }
    }

    /// Whether the brackets that close at `index` hold a type, or the condition of a statement.
    fn is_prefix(&self, index: usize) -> bool {
        let last = self.before(index);
        let is_sized = |name: &str| {
            let bits = name.trim_start_matches(['_', 'u', 's', 'b', 'l', 'e']);
            bits != name && matches!(bits, "8" | "16" | "32" | "64")
        };
        let is_type = matches!(last, "*" | "char" | "short" | "int" | "long" | "unsigned")
            || last.ends_with("_t")
            || is_sized(last);
        let opener = self.partner(index).filter(|_| self.get(index) == ")");
        opener.is_some_and(|at| {
            CONDITIONALS.contains(&self.before(at)) || is_type && !self.is_name(at.wrapping_sub(1))
        })
    }

    fn ends_operand(&self, index: usize) -> bool {
        self.is_name(index) || matches!(self.get(index), ")" | "]") && !self.is_prefix(index)
    }

    /// The precedence of a token that is a binary operator.
    fn precedence(&self, index: usize) -> Option<usize> {
        let token = self.get(index);
        let is_unary =
            matches!(token, "*" | "&" | "-" | "+") && !self.ends_operand(index.wrapping_sub(1));
        OPERATORS.iter().position(|level| level.contains(&token)).filter(|_| !is_unary)
    }

    fn is_boundary(&self, index: usize, level: usize) -> bool {
        let token = self.get(index);
        matches!(token, "" | ";" | "," | "{" | "}" | "\\")
            || KEYWORDS.contains(&token)
            || self.precedence(index).is_some_and(|own| own < level)
    }

    /// The start of what lies before `start` and has no operator looser than `level`.
    fn left(&self, mut start: usize, level: usize) -> usize {
        while let Some(at) = start.checked_sub(1).filter(|&at| !self.is_boundary(at, level)) {
            start = match (self.get(at), self.partner(at)) {
                ("(" | "[", _) | (_, None) => break,
                (")", Some(opener)) if CONDITIONALS.contains(&self.before(opener)) => break,
                _ if self.is_name(at) && self.is_name(start) => break,
                (_, Some(opener)) => opener,
            };
        }
        start
    }

    /// The end of what starts at `end` and has no operator looser than `level`.
    fn right(&self, mut end: usize, level: usize) -> usize {
        while !self.is_boundary(end, level) && !matches!(self.get(end), ")" | "]") {
            end = self.partner(end).map_or(self.tokens.len(), |closer| closer + 1);
        }
        end
    }

    /// A member with what it is a member of, or a name with its members up to a call or a subscript.
    fn chain(&self, index: usize) -> Range<usize> {
        let (mut start, mut end) = (index, index + 1);
        while start > 0 {
            start = match (self.before(start), self.get(start)) {
                ("." | "->", _) => start - 1,
                (_, "." | "->" | "[" | "(") if self.ends_operand(start - 1) => {
                    self.partner(start - 1).unwrap_or(0)
                }
                _ => break,
            };
        }
        let mut members = end;
        // The column of a call or of a subscript is that of its first name.
        while start == index && matches!(self.get(members), "." | "->") {
            members += 2;
        }
        while start == index && matches!(self.get(members), "(" | "[") {
            members = self.partner(members).map_or(self.tokens.len(), |closer| closer + 1);
            end = members;
        }
        start..if end == index + 1 { members.min(self.tokens.len()) } else { end }
    }

    /// The bytes of the expression that the byte at `offset` stands for.
    pub fn expression(&self, offset: usize, role: Role) -> Option<Range<usize>> {
        let at = self.tokens.iter().position(|token| token.contains(&offset))?;
        let around = |level| self.left(at, level)..self.right(at, level);
        let tokens = match (self.get(at), self.precedence(at)) {
            ("return" | "goto" | "asm" | "__asm__", _) => at..self.right(at + 1, ASSIGNMENT),
            (word, _) if CONDITIONALS.contains(&word) && self.get(at + 1) == "(" => {
                at..self.partner(at + 1).map_or(self.tokens.len(), |closer| closer + 1)
            }
            (_, Some(ASSIGNMENT)) if role == Role::Access => self.left(at, OPERAND)..at,
            (_, Some(ASSIGNMENT)) => self.left(at, OPERAND)..self.right(at, ASSIGNMENT),
            ("&&" | "||", _) if role == Role::Test => self.left(at, TEST)..at,
            (_, Some(level)) => self.left(at, level)..self.right(at + 1, level + 1),
            _ if role == Role::Test => around(TEST),
            ("++" | "--", _) => around(OPERAND),
            _ if self.is_name(at) => self.chain(at),
            _ => at..self.right(at, OPERAND),
        };
        self.bytes(tokens).or(self.bytes(at..at + 1))
    }

    /// The arguments of a call of `function` that is this whole line, as far as they are complete.
    pub fn arguments(&self, function: &str) -> Vec<&'a str> {
        let (mut arguments, mut start) = (Vec::new(), 2);
        while self.get(0) == function && matches!(self.before(start), "(" | ",") {
            let end = self.right(start, ASSIGNMENT);
            let bytes = self.bytes(start..end).filter(|_| matches!(self.get(end), "," | ")"));
            let Some(bytes) = bytes else { break };
            arguments.push(&self.text[bytes]);
            start = end + 1;
        }
        arguments
    }

    /// The pointer or the array that this whole line reaches memory through: `ip` in `ip->ttl`.
    pub fn base(&self) -> Option<&'a str> {
        let mut tokens = 0..self.tokens.len();
        tokens.start += usize::from(matches!(self.get(0), "++" | "--"));
        tokens.end -=
            usize::from(tokens.len() > 1 && matches!(self.before(tokens.end), "++" | "--"));
        if self.get(tokens.start) == "(" && self.partner(tokens.start)? + 1 == tokens.end {
            tokens = tokens.start + 1..tokens.end - 1;
        }
        if self.get(tokens.start) == "*" {
            tokens.start += 1;
            while self.get(tokens.start) == "(" && self.is_prefix(self.partner(tokens.start)?) {
                tokens.start = self.partner(tokens.start)? + 1;
            }
            tokens.start += usize::from(self.get(tokens.start) == "&");
        } else {
            let outer =
                std::iter::successors(Some(tokens.start), |&at| Some(self.partner(at)? + 1));
            let outer: Vec<_> = outer.take_while(|&at| at < tokens.end).collect();
            let arrow = outer.iter().copied().rfind(|&at| self.get(at) == "->");
            let mut later = outer.iter().copied().filter(|&at| Some(at) > arrow);
            tokens.end = later.find(|&at| self.get(at) == "[").or(arrow)?;
        }
        let is_plain = |at| self.is_name(at) || matches!(self.get(at), "." | "->");
        Some(&self.text[self.bytes(tokens.clone()).filter(|_| tokens.all(is_plain))?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `@` stands before the column.
    fn at(marked: &str, role: Role) -> String {
        let text = marked.replace('@', "");
        text[Line::new(&text).expression(marked.find('@').unwrap(), role).unwrap()].into()
    }

    #[test]
    fn a_column_stands_for_a_whole_expression() {
        let cases = [
            ("\t__u8 left = ip->@ttl;", Role::Access, "ip->ttl"),
            ("x = a[i].b->@c[j + 1].d->e;", Role::Access, "a[i].b->c"),
            ("x = @ctx->args[0][i].d;", Role::Access, "ctx->args[0][i]"),
            ("return ((struct udphdr *)p)->@dest;", Role::Access, "((struct udphdr *)p)->dest"),
            ("n = (long)ctx->@data + 1;", Role::Access, "ctx->data"),
            ("if (ok) *count @+= f(1);", Role::Access, "*count"),
            ("sum += @*(__u16 *)(p + 2) * 3;", Role::Access, "*(__u16 *)(p + 2)"),
            ("packets[queue]@++; /* ; */", Role::Access, "packets[queue]++"),
            ("long *v = @lookup(&map, \"\\\")\") + 1;", Role::Other, "lookup(&map, \"\\\")\")"),
            ("@output(ctx, &events, // more", Role::Other, "output(ctx, &events,"),
            ("if (a && (void *)(eth + 1) @> end)", Role::Test, "(void *)(eth + 1) > end"),
            ("if (@p + 1 > end || !q)", Role::Test, "p + 1 > end"),
            ("if (!q @|| r)", Role::Test, "!q"),
            ("@for (i = 0; i < n; i++) {", Role::Test, "for (i = 0; i < n; i++)"),
            ("@return a ? 1 : 2;", Role::Other, "return a ? 1 : 2"),
            ("@}", Role::Other, "}"),
        ];
        for (line, role, expected) in cases {
            assert_eq!(at(line, role), expected);
        }
    }

    #[test]
    fn an_access_has_a_base_and_a_call_has_arguments() {
        let accesses = ["a->b->c[i->j]", "*(int *)&p", "(*n)++", "t.row[i].x", "*(p + 1)", "f(p)"];
        let bases = [Some("a->b->c"), Some("p"), Some("n"), Some("t.row"), None, None];
        assert_eq!(accesses.map(|text| Line::new(text).base()), bases);
        assert_eq!(Line::new("f(&m, g(a, b), c +").arguments("f"), ["&m", "g(a, b)"]);
        assert!(Line::new("MACRO(a)").arguments("f").is_empty());
    }

    #[test]
    fn any_text_gives_a_range_inside_it() {
        let pieces =
            ["(", ")", "[", "]", "->", ".", "*", "=", "a", "if", "é", "\"", "/*", " ", "++", ","];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let text: String = (0..rng.usize(..9)).map(|_| rng.choice(pieces).unwrap()).collect();
            let line = Line::new(&text);
            for role in [Role::Access, Role::Test, Role::Other] {
                let range = line.expression(rng.usize(..=text.len()), role);
                assert!(range.is_none_or(|range| text.get(range).is_some_and(|s| !s.is_empty())));
            }
            assert!(line.arguments("a").into_iter().chain(line.base()).all(|s| !s.is_empty()));
        }
    }
}
