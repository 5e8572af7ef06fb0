//! The running kernel's functions: from a [`Place`] to an address, and back.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs;
use std::num::NonZero;

use super::error::doing;
use super::{CfiError, Place};

/// The listing has no sizes. An address this far past a symbol is taken to have none.
const REACH: u64 = 1 << 20;

pub fn read() -> Result<String, CfiError> {
    fs::read_to_string("/proc/kallsyms").map_err(doing("read /proc/kallsyms"))
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub address: u64,
    /// It is empty for the kernel itself.
    pub module: &'a str,
    pub name: &'a str,
}

impl<'a> Symbol<'a> {
    /// `ADDRESS KIND NAME`, and for a module a tab and `[MODULE]`. Only code is kept.
    fn parse(line: &'a str) -> Option<Self> {
        let is_code = matches!(line.as_bytes().get(17)?, b't' | b'T' | b'w' | b'W');
        let rest = line.get(19..).filter(|&rest| is_code || rest == "_etext")?;
        let (name, module) = match rest.strip_suffix(']') {
            Some(rest) => rest.split_once("\t[")?,
            None => (rest, ""),
        };
        // These mark the padding before a function, and the kinds of bytes within one.
        if name.starts_with("__pfx_") || name.starts_with('$') || name.starts_with(".L") {
            return None;
        }
        Some(Self { address: u64::from_str_radix(line.get(..16)?, 16).ok()?, module, name })
    }
}

pub struct Symbols<'a> {
    /// By ascending address. Of several at one, the kernel lists first the one that it prints.
    all: Vec<Symbol<'a>>,
    by_name: OnceCell<HashMap<(&'a str, &'a str), Vec<u64>>>,
}

impl<'a> Symbols<'a> {
    pub fn parse(listing: &'a str) -> Result<Self, CfiError> {
        let mut all = Vec::from_iter(listing.lines().filter_map(Symbol::parse));
        all.sort_by_key(|symbol| symbol.address);
        match all.last() {
            Some(Symbol { address: 0, .. }) => Err(CfiError::HiddenSymbols),
            _ => Ok(Self { all, by_name: OnceCell::new() }),
        }
    }

    fn named<'b>(&'b self, module: &'b str, name: &'b str) -> &'b [u64] {
        let index: &HashMap<(&str, &str), _> = self.by_name.get_or_init(|| {
            let mut index = HashMap::<_, Vec<_>>::with_capacity(self.all.len());
            for symbol in &self.all {
                index.entry((symbol.module, symbol.name)).or_default().push(symbol.address);
            }
            index
        });
        index.get(&(module, name)).map_or(&[], Vec::as_slice)
    }

    /// The address of a symbol that every kernel has.
    pub fn landmark(&self, name: &str) -> Result<u64, CfiError> {
        self.named("", name).first().copied().ok_or_else(|| CfiError::NoSymbol(name.into()))
    }

    /// The function that holds an address.
    pub fn function(&self, address: u64) -> Option<Symbol<'a>> {
        self.names(address).first().copied()
    }

    /// All its names.
    pub fn names(&self, address: u64) -> &[Symbol<'a>] {
        let before = &self.all[..self.all.partition_point(|it| it.address <= address)];
        let start = before.last().map(|it| it.address).filter(|start| address - start < REACH);
        start.map_or(&[], |start| &before[before.partition_point(|it| it.address < start)..])
    }

    /// Names the address of an indirect branch.
    pub fn site(&self, address: u64) -> Place {
        let Some(Symbol { address: start, module, name }) = self.function(address) else {
            return Place::Address(address);
        };
        let namesakes = self.named(module, name);
        let place = namesakes.iter().position(|&it| it == start).filter(|_| namesakes.len() > 1);
        let ordinal = place.and_then(|place| NonZero::new(place + 1));
        let offset = Some(address - start);
        Place::Named { module: module.into(), name: name.into(), ordinal, offset }
    }

    /// Names where one leads.
    pub fn target(&self, address: u64) -> Place {
        let mut place = self.site(address);
        if let Place::Named { offset, .. } = &mut place {
            offset.take_if(|offset| *offset == 0);
        }
        place
    }

    /// The address of a place, or the reason why it has none.
    pub fn address(&self, place: &Place) -> Result<u64, String> {
        let (module, name, ordinal, offset) = match place {
            Place::Address(address) => return Ok(*address),
            Place::Named { module, name, ordinal, offset } => (module, name, ordinal, offset),
        };
        let owner = || match module.as_str() {
            "" => "the kernel".into(),
            module => format!("the module `{module}`"),
        };
        let start = match (self.named(module, name), ordinal) {
            ([], _) if module.is_empty() => {
                Err(format!("the kernel has no function `{name}`; a module's is `MODULE:{name}`"))
            }
            ([], _) => Err(format!("{} is not loaded, or has no function `{name}`", owner())),
            ([start], None) => Ok(*start),
            (all, _) => ordinal.and_then(|it| all.get(it.get() - 1).copied()).ok_or_else(|| {
                let count = all.len();
                format!(
                    "{} has {count} named `{name}`; write `{name}@1` to `{name}@{count}`",
                    owner()
                )
            }),
        };
        start?
            .checked_add(offset.unwrap_or(0))
            .ok_or_else(|| format!("`{place}` is past all memory"))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub const LISTING: &str = "\
        ffffffff81000100 T read\n\
        ffffffff81000100 T alias\n\
        ffffffff81000200 t show\n\
        ffffffff810002f0 t __pfx_show\n\
        ffffffff81000300 t show\n\
        ffffffff81000400 D data\n\
        ffffffffc0000100 t show\t[disk]\n\
        ffffffffc0000110 t $x\t[disk]\n\
        ffffffffc0000000 t start\t[disk]\n";

    #[test]
    fn a_function_has_all_the_names_of_its_start() {
        let symbols = Symbols::parse(LISTING).unwrap();
        let names = |address| Vec::from_iter(symbols.names(address).iter().map(|it| it.name));
        assert_eq!(names(0xffff_ffff_8100_0108), ["read", "alias"]);
        assert_eq!((names(0xffff_ffff_8100_0200), names(8)), (vec!["show"], vec![]));
    }

    #[test]
    fn each_address_has_a_name_that_leads_back_to_it() {
        let symbols = Symbols::parse(LISTING).unwrap();
        for (address, name) in [
            (0xffff_ffff_8100_0100, "read"),
            (0xffff_ffff_8100_02f8, "show@1+0xf8"),
            (0xffff_ffff_8100_0300, "show@2"),
            (0xffff_ffff_c000_0004, "disk:start+0x4"),
            (0xffff_ffff_c000_0110, "disk:show+0x10"),
            (0xffff_ffff_9000_0000, "0xffffffff90000000"),
            (0, "0x0"),
        ] {
            assert_eq!(symbols.target(address).to_string(), name);
            assert_eq!(symbols.address(&name.parse().unwrap()), Ok(address));
        }
    }

    #[test]
    fn a_name_must_fit_one_function() {
        let symbols = Symbols::parse(LISTING).unwrap();
        let refusal = |name: &str| symbols.address(&name.parse().unwrap()).unwrap_err();
        assert_eq!(refusal("show"), "the kernel has 2 named `show`; write `show@1` to `show@2`");
        assert_eq!(refusal("show@3"), refusal("show"));
        assert!(refusal("start").ends_with("a module's is `MODULE:start`"));
        assert!(refusal("data").starts_with("the kernel has no function"));
        assert!(refusal("net:start").starts_with("the module `net` is not loaded"));
        assert!(refusal("read+0xffffffffffffffff").ends_with("past all memory"));
        assert!(matches!(Symbols::parse("0000000000000000 T f\n"), Err(CfiError::HiddenSymbols)));
    }
}
