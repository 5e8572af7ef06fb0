//! The lookups that stand for trees of comparisons.

use kopsc_isa::Size;
use kopsc_lower::Table;

use super::builder::{def, int, put};
use super::function::Function;
use super::regs::Kind;

impl Function<'_, '_> {
    /// Leaves the block for the keys that the table has, and goes on for all others.
    pub fn look_up(&mut self, table: &Table, exit: &str) {
        let key = self.get(table.key, Kind::Int);
        let index = def!(self.out, "sub i64 {key}, {}", table.keys.start());
        let is_covered =
            def!(self.out, "icmp ule i64 {index}, {}", table.keys.end() - table.keys.start());
        let label = self.out.fresh();
        self.regs.flush(&mut self.out);
        put!(self.out, "br i1 {is_covered}, label %table{label}, label %tree{label}");
        put!(self.out, "table{label}:");
        for (reg, values) in &table.columns {
            let fits = |size: &Size| values.iter().all(|&value| size.truncate(value) == value);
            let size = Size::ALL.into_iter().find(fits).unwrap_or(Size::B8);
            let (ty, name) = (int(size), format!("@table{}.{label}.{reg}", self.out.scope));
            let entries: Vec<String> =
                values.iter().map(|&value| format!("{ty} {}", size.sign_extend(value))).collect();
            let definition = format!(
                "{name} = private constant [{} x {ty}] [{}]",
                values.len(),
                entries.join(", ")
            );
            self.uses.declarations.insert(definition);
            let address = def!(self.out, "getelementptr {ty}, ptr {name}, i64 {index}");
            let value = def!(self.out, "load {ty}, ptr {address}");
            self.write(*reg, size, value);
        }
        self.regs.flush(&mut self.out);
        put!(self.out, "br label {exit}");
        put!(self.out, "tree{label}:");
    }
}
