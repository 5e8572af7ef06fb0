//! An object of one program, written as text. Tests use it, to need no C compiler.
//!
//! Lines that start with a dot declare; the rest is the [text form](kopsc_isa::text) of the program.
//! `call kfunc NAME` declares a function of the kernel, and `extern NAME` otherwise an untyped symbol.
//!
//! ```text
//! .section fentry/tcp_connect               # the hook and target; the default is xdp
//! .license MIT                              # the default is GPL
//! .big-endian
//! .map counters hash key=4 value=16 max=64  # also flags=N, and lock=, timer= or wq=OFFSET
//! .map outer array_of_maps key=4 value=4 max=2 inner=counters
//! .data globals 01000000 02000000           # the bytes, in hexadecimal
//! .rodata table 0a0b0c0d
//! ```

use std::sync::Arc;

use kopsc_isa::text::{Names, SyntaxError, assemble};
use kopsc_isa::{ExternId, HelperId, Id, InsnId, MapId};
use kopsc_platform::managed::{Field, FieldKind};
use kopsc_platform::{MapDef, MapType, helpers};

use crate::{Extern, Map, MapData, Object, Program, Source, SourceMap};

/// A line of a text object that cannot be read.
pub type TextError = SyntaxError;

impl Names for Object {
    fn helper(&self, name: &str) -> Option<HelperId> {
        helpers::by_name(name)
    }

    fn map(&self, name: &str) -> Option<MapId> {
        self.maps.iter().find(|(_, map)| map.name == name).map(|(id, _)| id)
    }

    fn external(&self, name: &str) -> Option<ExternId> {
        self.externs.iter().find(|(_, symbol)| symbol.name() == name).map(|(id, _)| id)
    }
}

impl Object {
    /// Reads a text object. Its program is `prog`, and its source file is `file`. It has no kernel
    /// until [`kernel`](Self::kernel) is set.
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
                [".big-endian"] => object.big_endian = true,
                [first, ..] if first.starts_with('.') => {
                    let message = format!("`{}` is not a declaration", words.join(" "));
                    let map = object.declared_map(&words).ok_or(SyntaxError { line, message })?;
                    object.maps.push(map);
                }
                _ => {
                    object.declare_extern(&words);
                    body += text;
                }
            }
            body.push('\n');
        }
        let assembled = assemble(&body, &object)?;
        let file: Arc<str> = file.into();
        let sources = assembled.lines.iter().enumerate().map(|(at, &line)| {
            let text = lines[line as usize - 1].into();
            (InsnId::new(at), Source { file: file.clone(), line, column: 0, text })
        });
        let mut program = Program {
            name: "prog".into(),
            section: section.into(),
            sources: SourceMap {
                functions: vec![(InsnId(0), "prog".into())],
                lines: sources.collect(),
                ..SourceMap::default()
            },
            slots: assembled.slots,
            big_endian: object.big_endian,
            has_function_types: true,
            ..Program::default()
        };
        program.set_type(section);
        object.programs.push(program);
        Ok(object)
    }

    fn declare_extern(&mut self, words: &[&str]) {
        let symbol = match *words {
            [.., "call", "kfunc", name] => Extern::Function(name.into()),
            [.., "extern", name] if self.external(name).is_none() => Extern::Address(name.into()),
            _ => return,
        };
        match self.external(symbol.name()) {
            Some(id) => self.externs[id] = symbol,
            None => _ = self.externs.push(symbol),
        }
    }

    fn declared_map(&self, words: &[&str]) -> Option<Map> {
        match *words {
            [".map", name, map_type, ref settings @ ..] => {
                self.with_settings(name, MapType::from_name(map_type)?, settings)
            }
            [kind @ (".data" | ".rodata"), name, ref digits @ ..] => {
                let digits = digits.concat();
                let pairs = (0..digits.len()).step_by(2).map(|at| digits.get(at..at + 2));
                let bytes =
                    pairs.map(|pair| u8::from_str_radix(pair?, 16).ok()).collect::<Option<_>>()?;
                let data = MapData { bytes, frozen: kind == ".rodata", globals: Vec::new() };
                Some(Map::of_data(name, data))
            }
            _ => None,
        }
    }

    fn with_settings(&self, name: &str, map_type: MapType, settings: &[&str]) -> Option<Map> {
        let mut map = Map::new(name, MapDef::new(map_type, 0, 0, 0));
        let mut fields = Vec::new();
        for setting in settings {
            let (setting, value) = setting.split_once('=')?;
            let number = value.parse().ok();
            let field = |kind: FieldKind| Some(Field { offset: number?, size: kind.size(), kind });
            match setting {
                "key" => map.def.key_size = number?,
                "value" => map.def.value_size = number?,
                "max" => map.def.max_entries = number?,
                "flags" => map.def.flags = number?,
                "inner" => map.inner = Some(self.map(value)?),
                "lock" => fields.push(field(FieldKind::Lock)?),
                "timer" => fields.push(field(FieldKind::Timer)?),
                "wq" => fields.push(field(FieldKind::Workqueue)?),
                _ => return None,
            }
        }
        fields.sort_by_key(|field| field.offset);
        map.set_fields(Ok(fields));
        Some(map)
    }
}

#[cfg(test)]
mod tests {
    use kopsc_platform::ProgramType;

    use super::*;

    #[test]
    fn declarations_reach_the_object() {
        let text = ".section fentry/tcp_connect\n.big-endian
            .map inner array key=4 value=24 max=1 timer=8 lock=0
            .map outer array_of_maps key=4 value=4 max=1 inner=inner
            lddw %r1, extern f\n lddw %r1, extern v\n call kfunc f\n exit";
        let object = Object::from_text("t.s", text).unwrap();
        let (program, [inner, outer]) = (&object.programs[0], object.maps.values()) else {
            panic!()
        };
        assert_eq!(program.hook.unwrap().program_type, ProgramType::Tracing);
        assert_eq!((program.target.as_str(), program.big_endian), ("tcp_connect", true));
        let kinds = inner.fields.iter().flatten().map(|field| (field.offset, field.kind));
        assert!(kinds.eq([(0, FieldKind::Lock), (8, FieldKind::Timer)]));
        assert_eq!(outer.inner, Some(MapId(0)));
        let externs = [Extern::Function("f".into()), Extern::Address("v".into())];
        assert_eq!(object.externs.values(), externs);
    }
}
