//! Reads the files, lines, scopes and variables of each unit.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use gimli::{AttributeValue, EndianSlice, Operation, RunTimeEndian, UnitOffset};
use kopsc_isa::Reg;

use super::sections::Sections;
use super::types::{number, reference};
use super::{Home, Info, InlinedCall, Layout, Scope, SourceFile, Variable};
use crate::MAX_SYMBOL_LEN;

/// Entries can share lists and strings, so the work is bounded by the file's size times this.
const WORK_PER_BYTE: usize = 32;

type Bytes<'a> = EndianSlice<'a, RunTimeEndian>;
pub(super) type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

/// As much as comes before any damage.
pub(super) fn info(file: &[u8]) -> Info {
    let mut info = Info::default();
    let _ = read(file, &mut info);
    info
}

fn read(file: &[u8], info: &mut Info) -> Option<()> {
    let sections = Sections::read(file)?;
    let section = |id: gimli::SectionId| {
        let bytes = sections.by_name.get(id.name()).map_or(&[][..], Vec::as_slice);
        Bytes::new(bytes, sections.order)
    };
    let dwarf = gimli::Dwarf::load(|id| Ok::<_, ()>(section(id))).ok()?;
    let (mut headers, mut work) = (dwarf.units(), file.len() * WORK_PER_BYTE);
    let tables =
        section(gimli::SectionId::DebugAbbrev).len() + section(gimli::SectionId::DebugLine).len();
    while let Some(header) = headers.next().ok()? {
        work = work.checked_sub(tables)?;
        let unit = dwarf.unit(header).ok()?;
        let (unit, files, layouts) = (unit.unit_ref(&dwarf), HashMap::new(), HashMap::new());
        let mut reader = UnitReader { unit, work, files, layouts };
        let _ = reader.lines(info);
        reader.scopes(&mut info.scopes)?;
        work = reader.work;
    }
    Some(())
}

pub(super) struct UnitReader<'a> {
    pub unit: gimli::UnitRef<'a, Bytes<'a>>,
    work: usize,
    files: HashMap<u64, Arc<str>>,
    /// By the type's entry, and whether it is that of a variable.
    pub layouts: HashMap<(UnitOffset, bool), Arc<Layout>>,
}

impl<'a> UnitReader<'a> {
    pub fn spend(&mut self, work: usize) -> Option<()> {
        self.work = self.work.saturating_sub(work);
        (self.work > 0).then_some(())
    }

    fn string(&mut self, value: AttributeValue<Bytes<'a>>) -> Option<String> {
        self.spend(1)?;
        let bytes = self.unit.attr_string(value).ok()?;
        let text = (bytes.len() <= MAX_SYMBOL_LEN).then(|| bytes.to_string_lossy().into_owned());
        self.spend(bytes.len()).and(text)
    }

    pub fn name(&mut self, entry: &Entry<'a>) -> Option<Arc<str>> {
        self.string(entry.attr_value(gimli::DW_AT_name)?).map(Arc::from)
    }

    fn lines(&mut self, info: &mut Info) -> Option<()> {
        let program = self.unit.unit.line_program.as_ref()?;
        let header = program.header();
        let folder = self.unit.unit.comp_dir.map(AttributeValue::String);
        for index in 0..=header.file_names().len() as u64 {
            let Some(file) = header.file(index) else { continue };
            let own_folder = file.directory(header).filter(|_| file.directory_index() != 0);
            let parts = [folder, own_folder, Some(file.path_name())].into_iter().flatten();
            let path: PathBuf = parts.map(|part| self.string(part)).collect::<Option<_>>()?;
            let path = Arc::<str>::from(path.components().collect::<PathBuf>().to_str()?);
            let checksum = Some(*file.md5()).filter(|sum| *sum != [0; 16]);
            info.files.push(SourceFile { path: path.clone(), checksum });
            self.files.insert(index, path);
        }
        let mut rows = program.clone().rows();
        while let Some((_, row)) = rows.next_row().ok()? {
            if !row.end_sequence() {
                info.has_line.insert(row.address(), row.line().is_some());
            }
        }
        Some(())
    }

    fn scopes(&mut self, scopes: &mut Vec<Scope>) -> Option<()> {
        let mut entries = self.unit.unit.entries();
        // The scopes around the entry, each with its depth.
        let mut open = Vec::<(isize, usize)>::new();
        let mut has_frame_pointer = false;
        while let Some(entry) = entries.next_dfs().ok()? {
            self.spend(1)?;
            let depth = entry.depth();
            while let Some((_, index)) = open.pop_if(|scope| scope.0 >= depth) {
                scopes[index].end = scopes.len();
            }
            match entry.tag() {
                gimli::DW_TAG_subprogram => {
                    let base = entry.attr(gimli::DW_AT_frame_base);
                    let base = base.and_then(|base| self.home(base.exprloc_value()?));
                    has_frame_pointer = base == Some(Home::Register(Reg::FP, 0));
                }
                gimli::DW_TAG_inlined_subroutine | gimli::DW_TAG_lexical_block => {}
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                    if let Some(&(_, index)) = open.last() {
                        scopes[index].variables.extend(self.variable(entry, has_frame_pointer));
                    }
                    continue;
                }
                _ => continue,
            }
            open.push((depth, scopes.len()));
            let (ranges, call) = (self.ranges(entry).unwrap_or_default(), self.call(entry));
            scopes.push(Scope { ranges, call, ..Scope::default() });
        }
        for (_, index) in open {
            scopes[index].end = scopes.len();
        }
        Some(())
    }

    fn ranges(&mut self, entry: &Entry<'a>) -> Option<Vec<Range<u64>>> {
        if let Some(list) = entry.attr_value(gimli::DW_AT_ranges) {
            let (mut ranges, mut list) = (Vec::new(), self.unit.attr_ranges(list).ok()??);
            while let Some(range) = list.next().ok()? {
                self.spend(size_of::<Range<u64>>())?;
                ranges.push(range.begin..range.end);
            }
            return Some(ranges);
        }
        let address = |name| self.unit.attr_address(entry.attr_value(name)?).ok()?;
        let start = address(gimli::DW_AT_low_pc)?;
        let by_length = || start.checked_add(number(entry, gimli::DW_AT_high_pc)?);
        let whole = start..address(gimli::DW_AT_high_pc).or_else(by_length)?;
        Some(vec![whole])
    }

    fn call(&mut self, entry: &Entry<'a>) -> Option<InlinedCall> {
        let file = self.files.get(&match entry.attr_value(gimli::DW_AT_call_file)? {
            AttributeValue::FileIndex(index) => index,
            _ => return None,
        });
        let file = file?.clone();
        let function =
            self.unit.unit.entry(reference(entry, gimli::DW_AT_abstract_origin)?).ok()?;
        let declared = reference(&function, gimli::DW_AT_specification);
        let function = declared.and_then(|at| self.unit.unit.entry(at).ok()).unwrap_or(function);
        let [line, column] = [gimli::DW_AT_call_line, gimli::DW_AT_call_column]
            .map(|name| number(entry, name).and_then(|n| n.try_into().ok()).unwrap_or(0));
        Some(InlinedCall { function: plain_name(self.name(&function)?), file, line, column })
    }

    fn variable(&mut self, entry: &Entry<'a>, has_frame_pointer: bool) -> Option<Variable> {
        let location = entry.attr_value(gimli::DW_AT_location)?;
        let mut homes = Vec::new();
        if let Some(expression) = location.exprloc_value() {
            homes.push((0..u64::MAX, self.home(expression)?));
        } else {
            let mut list = self.unit.attr_locations(location).ok()??;
            while let Some(item) = list.next().ok()? {
                self.spend(size_of::<Range<u64>>())?;
                homes.extend(
                    self.home(item.data).map(|home| (item.range.begin..item.range.end, home)),
                );
            }
        }
        homes.retain(|(_, home)| has_frame_pointer || !matches!(home, Home::Frame(_)));
        let origin = reference(entry, gimli::DW_AT_abstract_origin);
        let origin = origin.and_then(|at| self.unit.unit.entry(at).ok());
        let declared = origin.as_ref().unwrap_or(entry);
        Some(Variable { name: self.name(declared)?, layout: self.layout(declared), homes })
    }

    /// The place that an expression gives, if it is one of the plain kinds.
    fn home(&self, expression: gimli::Expression<Bytes>) -> Option<Home> {
        let mut operations = expression.operations(self.unit.encoding());
        let [first, second, third] = [(); 3].map(|()| operations.next());
        let reg = |register: gimli::Register| Reg::new(register.0.try_into().ok()?);
        match (first.ok()??, second.ok()?, third.ok()?) {
            (Operation::Register { register }, None, _) => Some(Home::Register(reg(register)?, 0)),
            (Operation::FrameOffset { offset }, None, _) => Some(Home::Frame(offset)),
            (Operation::RegisterOffset { register, offset, .. }, then, None) => {
                match (reg(register)?, then) {
                    (Reg::FP, None) => Some(Home::Frame(offset)),
                    (Reg::FP, _) => None,
                    (reg, Some(Operation::StackValue)) => Some(Home::Register(reg, offset)),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// A Rust function's name without its type parameters. bpf-linker writes `<`, `{` and `#` in hexadecimal.
fn plain_name(name: Arc<str>) -> Arc<str> {
    match name.split_once("_3C_").or_else(|| name.split_once('<')).map_or(&*name, |parts| parts.0) {
        plain if plain.starts_with("_7B_closure_23_") => "{closure}".into(),
        plain if plain.len() < name.len() => plain.into(),
        _ => name,
    }
}
