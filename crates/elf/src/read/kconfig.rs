//! `__kconfig` externs. Each becomes a read-only map of its own, frozen if its value is known.

use std::cell::OnceCell;
use std::collections::HashMap;

use kopsc_btf::{Btf, Kind, TypeId, Variable};
use kopsc_platform::MapDef;

use super::Result;
use super::externs::Resolved;
use super::maps::Maps;
use crate::{Global, Kernel, Map, MapData, Unlinked};

pub(super) struct Kconfig<'a> {
    kernel: &'a dyn Kernel,
    big_endian: bool,
    options: OnceCell<Option<HashMap<&'a str, &'a str>>>,
}

/// The C types that libbpf can fill in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Bool,
    Tristate,
    Int { size: u32, is_signed: bool },
    Text,
}

/// What the kernel says of a name.
enum Setting {
    Unknown,
    Unset,
    /// As it would stand in `.config`.
    Is(String),
}

impl<'a> Kconfig<'a> {
    pub fn new(kernel: &'a dyn Kernel, big_endian: bool) -> Self {
        Self { kernel, big_endian, options: OnceCell::new() }
    }

    pub fn resolve(
        &self,
        btf: &Btf,
        variable: &Variable,
        is_weak: bool,
        maps: &mut Maps,
    ) -> Result<Resolved> {
        let name = variable.name;
        let fail = |message, help: &str| {
            Ok(Resolved::Failed(Unlinked::Missing { message, help: help.into() }))
        };
        let retype = "declare it as a `bool`, `enum libbpf_tristate`, integer or `char` array that \
                      holds the value";
        let Some(shape) = shape(btf, variable.ty)? else {
            return fail(format!("`{name}` has a type that no kernel setting has"), retype);
        };
        let size = btf.size_of(variable.ty)?;
        let (mut bytes, setting) = (maps.allot(size.into())?, self.setting(name));
        match &setting {
            Setting::Is(text) if self.store(text, shape, &mut bytes).is_none() => {
                return fail(format!("`{name}` is {text}, which its type cannot hold"), retype);
            }
            Setting::Unset if !is_weak => {
                let help = "declare it `__weak`, and it is 0 where it is not set";
                return fail(format!("the kernel does not set `{name}`"), help);
            }
            _ => {}
        }
        let globals = vec![Global { name: name.into(), offset: 0, size }];
        let data = MapData {
            bytes,
            frozen: !matches!(setting, Setting::Unknown),
            globals,
            addresses: Vec::new(),
        };
        let mut map = Map::of_data(&format!(".kconfig.{name}"), data);
        map.def.flags = MapDef::READ_ONLY;
        Ok(Resolved::Value(maps.list.push(map)))
    }

    fn setting(&self, name: &str) -> Setting {
        let has = |functions: &[&str]| {
            let types = self.kernel.types()?;
            Some(functions.iter().any(|name| types.find_function(name).is_some()).into())
        };
        let number = match name {
            "LINUX_KERNEL_VERSION" => self.kernel.version(),
            "LINUX_HAS_BPF_COOKIE" => has(&["bpf_get_attach_cookie_trace"]),
            "LINUX_HAS_SYSCALL_WRAPPER" => {
                has(&["__x64_sys_bpf", "__arm64_sys_bpf", "__s390x_sys_bpf", "__riscv_sys_bpf"])
            }
            _ if name.starts_with("CONFIG_") => return self.option(name),
            _ => return Setting::Unset,
        };
        number.map_or(Setting::Unknown, |number: u32| Setting::Is(number.to_string()))
    }

    fn option(&self, name: &str) -> Setting {
        let options = self.options.get_or_init(|| {
            // The first setting of a name counts.
            Some(self.kernel.config()?.lines().rev().filter_map(|l| l.split_once('=')).collect())
        });
        match options.as_ref().map(|options| options.get(name)) {
            None => Setting::Unknown,
            Some(None) => Setting::Unset,
            Some(Some(&text)) => Setting::Is(text.into()),
        }
    }

    fn store(&self, text: &str, shape: Shape, bytes: &mut [u8]) -> Option<()> {
        let value = match (shape, text) {
            (Shape::Text, _) => {
                let text = text.strip_prefix('"')?.strip_suffix('"')?.as_bytes();
                let len = text.len().min(bytes.len() - 1);
                bytes[..len].copy_from_slice(&text[..len]);
                return Some(());
            }
            (Shape::Bool | Shape::Tristate, "n") | (Shape::Bool, "0") => 0,
            (Shape::Bool | Shape::Tristate, "y") | (Shape::Bool, "1") => 1,
            (Shape::Tristate, "m") => 2,
            (Shape::Bool | Shape::Tristate, _) => return None,
            (Shape::Int { size: 1, .. }, "y" | "n" | "m") => text.as_bytes()[0].into(),
            (Shape::Int { size, is_signed }, _) => {
                let (value, span) = (integer(text)?, 1i128 << (8 * size));
                let least = if is_signed || size == 8 { -span / 2 } else { 0 };
                let end = if is_signed && size < 8 { span / 2 } else { span };
                (least..end).contains(&value).then_some(value)?
            }
        };
        bytes.copy_from_slice(value.to_le_bytes().get(..bytes.len())?);
        if self.big_endian {
            bytes.reverse();
        }
        Some(())
    }
}

/// A number as C writes it.
fn integer(text: &str) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let magnitude = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    Some(sign * i128::from(magnitude.ok()?))
}

fn shape(btf: &Btf, id: TypeId) -> Result<Option<Shape>> {
    let ty = btf.resolve(id)?;
    Ok(match ty.kind {
        Kind::Int { size } if ty.int().is_some_and(|int| int.is_bool) => {
            (size == 1).then_some(Shape::Bool)
        }
        Kind::Int { size: size @ (1 | 2 | 4 | 8) } => {
            Some(Shape::Int { size, is_signed: ty.is_signed() })
        }
        Kind::Enum { size: 4 | 8 } if ty.name == "libbpf_tristate" => Some(Shape::Tristate),
        Kind::Array { element, len: 1.. } => {
            (btf.strip(element)?.1 == Kind::Int { size: 1 }).then_some(Shape::Text)
        }
        _ => None,
    })
}
