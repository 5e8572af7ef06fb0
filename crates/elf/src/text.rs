//! An object of one program, written as text. Tests use it, to need no C compiler.
//!
//! Lines that start with a dot declare; the rest is the [text form](kopsc_isa::text) of the program.
//!
//! ```text
//! .section xdp/devmap                       # the default is xdp
//! .license MIT                              # the default is GPL
//! .map counters hash key=4 value=16 max=64  # also flags=N and lock=OFFSET
//! .data globals 01000000 02000000           # the bytes, in hexadecimal
//! .rodata table 0a0b0c0d
//! ```

use kopsc_isa::text::{Names, SyntaxError, assemble};
use kopsc_isa::{HelperId, Id, InsnId, MapId};
use kopsc_platform::{Hook, MapDef, MapType, Special, helpers};

use crate::read::data_map;
use crate::{Map, MapData, Object, Program, Source, SourceMap};

/// A line of a text object that cannot be read.
pub type TextError = SyntaxError;

impl Names for Object {
    fn helper(&self, name: &str) -> Option<HelperId> {
        helpers::by_name(name)
    }

    fn map(&self, name: &str) -> Option<MapId> {
        self.maps.iter().find(|(_, map)| map.name == name).map(|(id, _)| id)
    }
}

impl Object {
    /// Reads a text object. Its program is `prog`, and its source file is `file`.
    pub fn from_text(file: &str, text: &str) -> Result<Self, TextError> {
        let mut object = Self { license: "GPL".into(), ..Self::default() };
        let mut section = "xdp";
        let mut body = String::new();
        let lines: Vec<&str> = text.trim_start_matches('\u{feff}').lines().collect();
        for (line, text) in (1..).zip(&lines) {
            let words: Vec<&str> =
                text.split('#').take(1).flat_map(str::split_whitespace).collect();
            match words[..] {
                [".section", name] => section = name,
                [".license", ref name @ ..] => object.license = name.join(" "),
                [first, ..] if first.starts_with('.') => {
                    let message = format!("`{}` is not a declaration", words.join(" "));
                    object.maps.push(declared_map(&words).ok_or(SyntaxError { line, message })?);
                }
                _ => body += text,
            }
            body.push('\n');
        }
        let assembled = assemble(&body, &object)?;
        let file: std::sync::Arc<str> = file.into();
        let sources = assembled.lines.iter().enumerate().map(|(at, &line)| {
            let text = lines[line as usize - 1].into();
            (InsnId::new(at), Source { file: file.clone(), line, column: 0, text })
        });
        object.programs.push(Program {
            name: "prog".into(),
            section: section.into(),
            hook: Hook::of_section(section),
            sources: SourceMap {
                functions: vec![(InsnId(0), "prog".into())],
                lines: sources.collect(),
            },
            slots: assembled.slots,
            unlinked: Default::default(),
        });
        Ok(object)
    }
}

fn declared_map(words: &[&str]) -> Option<Map> {
    match *words {
        [".map", name, map_type, ref settings @ ..] => {
            let mut def = MapDef::new(MapType::from_name(map_type)?, 0, 0, 0);
            for setting in settings {
                let (field, value) = setting.split_once('=')?;
                let value = value.parse().ok()?;
                match field {
                    "key" => def.key_size = value,
                    "value" => def.value_size = value,
                    "max" => def.max_entries = value,
                    "flags" => def.flags = value,
                    "lock" => def.special = Special::Lock(value),
                    _ => return None,
                }
            }
            Some(Map::new(name, def))
        }
        [kind @ (".data" | ".rodata"), name, ref digits @ ..] => {
            let digits = digits.concat();
            let pairs = (0..digits.len()).step_by(2).map(|at| digits.get(at..at + 2));
            let bytes =
                pairs.map(|pair| u8::from_str_radix(pair?, 16).ok()).collect::<Option<_>>()?;
            Some(data_map(name, MapData { bytes, frozen: kind == ".rodata", globals: Vec::new() }))
        }
        _ => None,
    }
}
