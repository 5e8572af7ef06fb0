//! The line table by which machine code finds its bytecode. Instruction `n` is line `n + 1`.

use std::fmt::Write;

/// The number of the compilation unit's node. That of the file follows, and then each function's.
const UNIT: usize = 1000;

/// The functions that have a scope.
#[derive(Default)]
pub(super) struct Lines(Vec<String>);

impl Lines {
    /// The number of a new function's node.
    pub fn scope(&mut self, symbol: &str) -> usize {
        self.0.push(symbol.into());
        UNIT + 1 + self.0.len()
    }

    pub fn metadata(&self) -> String {
        let file = UNIT + 1;
        let mut text = format!(
            "!llvm.dbg.cu = !{{!{UNIT}}}\n\
             !llvm.module.flags = !{{!{version}}}\n\
             !{version} = !{{i32 2, !\"Debug Info Version\", i32 3}}\n\
             !{UNIT} = distinct !DICompileUnit(language: DW_LANG_C, file: !{file}, \
               emissionKind: LineTablesOnly, nameTableKind: None)\n\
             !{file} = !DIFile(filename: \"bytecode\", directory: \"\")\n",
            version = UNIT - 1
        );
        for (scope, symbol) in (file + 1..).zip(&self.0) {
            let _ = writeln!(
                text,
                "!{scope} = distinct !DISubprogram(name: \"{symbol}\", file: !{file}, unit: !{UNIT}, \
                   type: !DISubroutineType(types: !{{}}), spFlags: DISPFlagDefinition)"
            );
        }
        text
    }
}
