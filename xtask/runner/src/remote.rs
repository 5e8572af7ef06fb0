//! Both ends of the pipe to a runner under QEMU. A request is one line of JSON, and so is its answer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail};
use kopsc_elf::{Entry, FaultSite, Heap, HeapKind, Map, MapData, Native, Object, Program};
use kopsc_isa::MapId;
use kopsc_platform::stub::Needs;
use kopsc_platform::{Arch, Import, Layouts, MapDef};
use serde::{Deserialize, Serialize};

use crate::{Hex, Input, Outcome, Setup, cross};

/// A request that takes longer is taken for an endless loop.
const SECONDS: u32 = 300;
/// QEMU keeps some 25 MiB for each heap that was ever reserved, so a runner ends after this many.
const MAX_HEAPS: u32 = 16;

/// A map's first bytes, and whether they are frozen.
type Contents = (Hex, bool);

/// What a run needs of a [`Map`].
#[derive(Serialize, Deserialize)]
struct Shape {
    name: String,
    def: MapDef,
    data: Option<Contents>,
    inner: Option<MapId>,
    /// Each is a map's number, or else a program's name.
    entries: Vec<(u32, Result<MapId, String>)>,
}

impl From<&Map> for Shape {
    fn from(map: &Map) -> Self {
        let entries = map.entries.iter().map(|(key, entry)| match entry {
            Entry::Map(id) => (*key, Ok(*id)),
            Entry::Program(name) => (*key, Err(name.clone())),
        });
        Self {
            name: map.name.clone(),
            def: map.def.clone(),
            data: map.data.as_ref().map(|data| (Hex(data.bytes.clone()), data.frozen)),
            inner: map.inner,
            entries: entries.collect(),
        }
    }
}

impl From<Shape> for Map {
    fn from(Shape { name, def, data, inner, entries }: Shape) -> Self {
        let data = data.map(|(bytes, frozen)| MapData { bytes: bytes.0, frozen, globals: vec![] });
        let entry =
            |(key, it): (u32, Result<_, _>)| (key, it.map_or_else(Entry::Program, Entry::Map));
        Self {
            data,
            inner,
            entries: entries.into_iter().map(entry).collect(),
            ..Self::new(&name, def)
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Request {
    maps: Vec<Shape>,
    heap: Option<Layout>,
    allows_open_loops: bool,
    /// The name of each program, and that of a section with its hook. The first runs.
    programs: Vec<(String, String)>,
    stubs: Vec<Needs>,
    /// A relocatable object.
    code: Hex,
    imports: Vec<Import>,
    /// The program of each symbol that is an entry.
    entries: HashMap<String, String>,
    /// The offset and the fixup of each exception entry.
    faults: Vec<(u32, u32)>,
    layouts: Layouts,
    setup: Setup,
    inputs: Vec<Input>,
}

/// What a run needs of a [`Heap`].
#[derive(Serialize, Deserialize)]
struct Layout {
    map: u32,
    is_arena: bool,
    size: u64,
    address: u64,
    base: u64,
    contents: Vec<(u64, Hex)>,
    fixed: Range<u64>,
    locks: Vec<(u64, u64, u64)>,
}

impl From<Heap> for Layout {
    fn from(heap: Heap) -> Self {
        let Heap { map, kind, size, address, base, contents, fixed, locks, .. } = heap;
        let contents = contents.into_iter().map(|(offset, bytes)| (offset, Hex(bytes))).collect();
        let (map, is_arena) = (map.0, kind == HeapKind::Arena);
        Self { map, is_arena, size, address, base, contents, fixed, locks }
    }
}

impl From<Layout> for Heap {
    fn from(layout: Layout) -> Self {
        let Layout { map, is_arena, size, address, base, contents, fixed, locks } = layout;
        let contents = contents.into_iter().map(|(offset, bytes)| (offset, bytes.0)).collect();
        let (map, kind) = (MapId(map), if is_arena { HeapKind::Arena } else { HeapKind::Kflex });
        Self { map, kind, size, address, base, contents, fixed, globals: Vec::new(), locks }
    }
}

type Answer = Result<Vec<Outcome>, String>;

/// Answers the requests on standard input. It runs whatever code they hold.
pub fn serve() -> Result<()> {
    for line in io::stdin().lines() {
        let request = serde_json::from_str(&line?)?;
        // SAFETY: the signal only ends this process.
        unsafe { libc::alarm(SECONDS) };
        let answer: Answer = answer(request).map_err(|error| format!("{error:#}"));
        // SAFETY: as above.
        unsafe { libc::alarm(0) };
        println!("{}", serde_json::to_string(&answer)?);
    }
    Ok(())
}

fn answer(request: Request) -> Result<Vec<Outcome>> {
    let mut object = Object {
        maps: request.maps.into_iter().map(Map::from).collect(),
        heap: request.heap.map(Heap::from),
        allows_open_loops: request.allows_open_loops,
        ..Object::default()
    };
    for (name, section) in request.programs {
        let mut program = Program { name, ..Program::default() };
        program.set_type(&section);
        object.programs.push(program);
    }
    let mut native = Native::from_object(&request.code.0, request.imports, &request.entries)?;
    native.stubs = request.stubs;
    native.faults =
        request.faults.iter().map(|&(offset, fixup)| FaultSite { offset, fixup }).collect();
    // SAFETY: the request comes from a call to this same function, under the same contract.
    unsafe { request.setup.execute(&object, &native, &request.layouts, &request.inputs) }
}

/// It ends when its input is closed. The number counts the heaps that it has had.
struct Runner(Child, u32);

impl Runner {
    fn start(arch: Arch) -> Result<Self> {
        static BUILT: OnceLock<Result<PathBuf, String>> = OnceLock::new();
        let build = || cross::build("kopsc-runner", arch).map_err(|error| format!("{error:#}"));
        let path = BUILT.get_or_init(build).as_ref().map_err(|error| anyhow!("{error}"))?;
        let name = format!("qemu-{arch}");
        let mut qemu = Command::new(&name);
        // The architecture's own cipher for return addresses is very slow to emulate.
        let cpu = if arch == Arch::Aarch64 { "max,pauth-impdef=on" } else { "max" };
        qemu.args(["-cpu", cpu, "-L", &format!("/usr/{arch}-linux-gnu")]).arg(path);
        let child = qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let runner = child.map(|child| Self(child, 0));
        runner.with_context(|| format!("cannot run {name}; Debian has it in `qemu-user`"))
    }

    fn ask(&mut self, request: &Request) -> Result<Answer> {
        let line = serde_json::to_string(request)? + "\n";
        let (to, from) = (self.0.stdin.as_mut(), self.0.stdout.as_mut());
        let (to, from) = to.zip(from).expect("both are pipes");
        let mut answer = String::new();
        let sent = to.write_all(line.as_bytes());
        if sent.is_err() || BufReader::new(from).read_line(&mut answer)? == 0 {
            bail!("the code ended its runner under QEMU ({})", self.0.wait()?);
        }
        Ok(serde_json::from_str(&answer)?)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

pub(crate) fn execute(
    setup: &Setup,
    object: &Object,
    native: &Native,
    layouts: &Layouts,
    inputs: &[Input],
) -> Result<Vec<Outcome>> {
    thread_local! {
        /// There is only one other architecture.
        static RUNNER: RefCell<Option<Runner>> = const { RefCell::new(None) };
    }
    let program =
        |it: &Program| (it.name.clone(), it.hook.map_or(String::new(), |it| it.to_string()));
    let entries =
        native.functions.iter().filter_map(|it| Some((it.name.clone(), it.entry_of.clone()?)));
    let request = Request {
        heap: object.heap.clone().map(Layout::from),
        allows_open_loops: object.allows_open_loops,
        maps: object.maps.values().iter().map(Shape::from).collect(),
        code: Hex(kopsc_elf::write_object(native)),
        imports: native.imports(),
        entries: entries.collect(),
        programs: object.programs.iter().map(program).collect(),
        stubs: native.stubs.clone(),
        faults: native.faults.iter().map(|site| (site.offset, site.fixup)).collect(),
        layouts: layouts.clone(),
        setup: setup.clone(),
        inputs: inputs.into(),
    };
    let mut runner = RUNNER.take().map_or_else(|| Runner::start(native.arch), Ok)?;
    let answer = runner.ask(&request)?;
    runner.1 += u32::from(object.heap.is_some());
    RUNNER.set(Some(runner).filter(|runner| runner.1 < MAX_HEAPS));
    answer.map_err(|error| anyhow!(error))
}
