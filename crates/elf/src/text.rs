//! An object of one program, written as text. Tests use it, to need no C compiler.
//!
//! Lines that start with a dot declare; the rest is the [text form](kopsc_isa::text) of the program.
//! `call kfunc NAME` declares a function of the kernel, and `extern NAME` otherwise an untyped symbol.
//! `lddw %r1, heap root+8` loads the address of a variable in the heap.
//!
//! ```text
//! .section fentry/tcp_connect               # the hook and target; the default is xdp
//! .license MIT                              # the default is GPL
//! .big-endian
//! .map counters hash key=4 value=16 max=64  # also flags=N, and lock=, timer= or wq=OFFSET
//! .map outer array_of_maps key=4 value=4 max=2 inner=counters
//! .data globals 01000000 02000000           # the bytes, in hexadecimal
//! .rodata table 0a0b0c0d
//! .heap                                     # a kflex_heap of 1 GiB; also pages=N
//! .arena pages=16                           # or an arena of Linux, named `arena`; also flags=N
//! .global root 16 0100                      # in either: the size, and any first bytes
//! .lock guard                               # a kflex_spinlock_t there
//! .cancel                                   # as `--cancel`
//! .on-cancel label                          # the cancel callback
//! ```

use std::sync::Arc;

use kopsc_isa::text::{Names, SyntaxError, assemble};
use kopsc_isa::{ExternId, HelperId, Id, InsnId, MapId, Slot};
use kopsc_platform::managed::{Field, FieldKind};
use kopsc_platform::{MapDef, MapType, helpers};

use crate::heap::{KFLEX_MAP, Part, helper_for};
use crate::{Extern, Global, Heap, HeapError, Map, MapData, Object, Program, Source, SourceMap};

/// A line of a text object that cannot be read.
pub type TextError = SyntaxError;

impl Names for Object {
    fn helper(&self, name: &str) -> Option<HelperId> {
        helpers::by_name(name)
    }

    fn map(&self, name: &str) -> Option<MapId> {
        self.maps.iter().find(|(_, map)| map.name == name).map(|(id, _)| id)
    }

    fn in_heap(&self, name: &str) -> Option<u64> {
        let heap = self.heap.as_ref()?;
        Some(heap.base + u64::from(heap.global(name)?.offset))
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
        let (mut body, mut heap, mut on_cancel) = (String::new(), Variables::default(), None);
        let lines: Vec<&str> = text.trim_start_matches('\u{feff}').lines().collect();
        for (line, text) in (1..).zip(&lines) {
            let words: Vec<&str> =
                text.split('#').take(1).flat_map(str::split_whitespace).collect();
            let message = || format!("`{}` is not a declaration", words.join(" "));
            let malformed = || SyntaxError { line, message: message() };
            match words[..] {
                [".section", name] => section = name,
                [".license", ref name @ ..] => object.license = name.join(" "),
                [".big-endian"] => object.big_endian = true,
                [".cancel"] => object.allows_open_loops = true,
                [".on-cancel", label] => on_cancel = Some((line, label)),
                [".global" | ".lock", ..] => heap.declare(line, &words).ok_or_else(malformed)?,
                [first, ..] if first.starts_with('.') => {
                    let map = object.declared_map(&words).ok_or_else(malformed)?;
                    if map.def.map_type == MapType::ARENA {
                        heap.line = line;
                    }
                    object.maps.push(map);
                }
                _ => {
                    object.declare_extern(&words);
                    body += text;
                }
            }
            body.push('\n');
        }
        heap.add_to(&mut object)?;
        let assembled = assemble(&body, &object)?;
        let cancel_callback = on_cancel.map(|(line, label)| {
            let start = assembled.labels.get(label).copied();
            start.ok_or_else(|| SyntaxError {
                line,
                message: format!("there is no label `{label}`"),
            })
        });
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
            cancel_callback: cancel_callback.transpose()?,
            casts: object.heap.as_ref().map(|heap| heap.casts(&object.maps[heap.map].def)),
            heap_addresses: assembled.heap_addresses,
            big_endian: object.big_endian,
            has_function_types: true,
            ..Program::default()
        };
        program.set_type(section);
        object.link_arena_calls(&mut program);
        object.programs.push(program);
        Ok(object)
    }

    fn link_arena_calls(&self, program: &mut Program) {
        let calls = program.slots.iter_mut().filter(|slot| slot.opcode == Slot::CALL);
        for call in calls.filter(|call| call.src == Slot::SRC_KERNEL_CALL && self.heap.is_some()) {
            let callee = self.externs.get(ExternId(call.imm as u32));
            if let Some(helper) = callee.and_then(|callee| helper_for(callee.name())) {
                (call.src, call.imm) = (0, helper.0 as i32);
            }
        }
    }

    fn declare_extern(&mut self, words: &[&str]) {
        let symbol = match *words {
            [.., "call", "kfunc", name] => Extern::Function(name.into()),
            [.., "extern", name] if self.external(name).is_none() => {
                Extern::Address { name: name.into(), is_weak: false }
            }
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
            [kind @ (".heap" | ".arena"), ref settings @ ..] => {
                let name = if kind == ".heap" { KFLEX_MAP } else { "arena" };
                let settings = [&["pages=262144"], settings].concat();
                let mut map = self.with_settings(name, MapType::ARENA, &settings)?;
                map.def.flags |= MapDef::MAPPABLE;
                Some(map)
            }
            [kind @ (".data" | ".rodata"), name, ref digits @ ..] => {
                let bytes = hexadecimal(digits)?;
                let data = MapData { bytes, frozen: kind == ".rodata", ..MapData::default() };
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
                "max" | "pages" => map.def.max_entries = number?,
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

fn hexadecimal(digits: &[&str]) -> Option<Vec<u8>> {
    let digits = digits.concat();
    let pairs = (0..digits.len()).step_by(2).map(|at| digits.get(at..at + 2));
    pairs.map(|pair| u8::from_str_radix(pair?, 16).ok()).collect()
}

/// The variables of the heap, each a section of its own.
#[derive(Default)]
struct Variables {
    parts: Vec<Part>,
    /// Which of them are locks.
    locks: Vec<usize>,
    /// The last line that is about the heap.
    line: u32,
}

impl Variables {
    fn declare(&mut self, line: u32, words: &[&str]) -> Option<()> {
        let (name, size, bytes) = match *words {
            [".global", name, size, ref digits @ ..] => {
                (name, size.parse().ok()?, hexadecimal(digits)?)
            }
            [".lock", name] => {
                self.locks.push(self.parts.len());
                (name, 8, Vec::new())
            }
            _ => return None,
        };
        let fits = bytes.len() <= size as usize;
        let globals = vec![Global { name: name.into(), offset: 0, size }];
        self.line = line;
        fits.then(|| self.parts.push(Part { bytes, size: size.into(), align: 1, globals }))
    }

    fn add_to(self, object: &mut Object) -> Result<(), TextError> {
        let at_line = |message| SyntaxError { line: self.line, message };
        let failed = |error: HeapError| at_line(error.to_string());
        object.heap = Heap::declared(&mut object.maps, object.big_endian).map_err(failed)?;
        match &mut object.heap {
            Some(heap) => {
                let starts = heap.fill(self.parts).map_err(failed)?;
                heap.locks = self.locks.iter().map(|&index| (starts[index], 8, 1)).collect();
            }
            None if self.parts.is_empty() => {}
            None => return Err(at_line("the variable needs `.heap` or `.arena`".into())),
        }
        Ok(())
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
        let externs =
            [Extern::Function("f".into()), Extern::Address { name: "v".into(), is_weak: false }];
        assert_eq!(object.externs.values(), externs);
    }
}
