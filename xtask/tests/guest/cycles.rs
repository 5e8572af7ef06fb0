//! Load, attach, replace and unload, over and over, under traffic on two CPUs. This runs inside a
//! guest, and uses the library, so that the kernel's BTF is read once.

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::RwLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{array, env, fs, thread};

use kopsc::load::{self, Heap, Loaded, Settings};

use crate::host;

const PINS: &str = "/sys/fs/bpf/cycles";
/// What caches may still grow by, however many cycles there are.
const SLACK_KIB: i64 = 256;
/// A long run reports its memory this often.
const STEP: usize = 100;

#[derive(Default)]
struct Traffic {
    /// By CPU, the datagrams that have arrived with each mark. The filter has not seen those with 0.
    marks: [[AtomicU64; 3]; 2],
    /// It is read-locked while a datagram is on its way.
    quiet: RwLock<()>,
    /// While a module is replaced, datagrams follow each other more closely.
    is_dense: AtomicBool,
    is_over: AtomicBool,
}

impl Traffic {
    fn send_from(&self, cpu: usize) {
        let thread = fs::read_link("/proc/thread-self").unwrap();
        let mut taskset = Command::new("taskset");
        taskset.args(["-p", &(1 << cpu).to_string()]).arg(thread.file_name().unwrap());
        host::output(&mut taskset).unwrap();
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(socket.local_addr().unwrap()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        while !self.is_over.load(Relaxed) {
            let (under_way, mut mark) = (self.quiet.read().unwrap(), [0]);
            socket.send(&mark).unwrap();
            socket.recv(&mut mark).expect("a datagram is lost");
            self.marks[cpu][usize::from(mark[0])].fetch_add(1, Relaxed);
            drop(under_way);
            thread::sleep(Duration::from_millis(if self.is_dense.load(Relaxed) { 3 } else { 30 }));
        }
    }

    fn totals(&self) -> [u64; 3] {
        let _quiet = self.quiet.write().unwrap();
        array::from_fn(|mark| self.marks.iter().map(|cpu| cpu[mark].load(Relaxed)).sum())
    }

    fn await_mark(&self, mark: usize) {
        for count in self.marks.iter().map(|cpu| &cpu[mark]) {
            let (before, start) = (count.load(Relaxed), Instant::now());
            while count.load(Relaxed) == before {
                assert!(start.elapsed() < Duration::from_secs(30), "no datagram has mark {mark}");
                thread::sleep(Duration::from_millis(2));
            }
        }
    }
}

/// Ends the traffic even if a check fails.
struct Ending<'a>(&'a Traffic);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

/// The tool `switch`. Starting a process for each change would take most of a cycle.
struct Switch(Child);

impl Switch {
    fn set(&mut self, pin: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{pin}").unwrap();
        self.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }
}

/// `first` gives the mark 1, and `second` gives `mark`.
fn cycle(traffic: &Traffic, switch: &mut Switch, first: &[u8], (second, mark): (&[u8], usize)) {
    let mut settings = Settings::default();
    (settings.attach, settings.heap_reserve) = (true, Some(0));
    // A busy host may not run the guest for a while.
    settings.time_limit = Duration::from_secs(1);
    let before = traffic.totals();
    let old = load::load_with(first, Path::new(PINS), &settings).unwrap();
    switch.set(&format!("{PINS}/filter"));
    let unfiltered = traffic.totals()[0];
    traffic.is_dense.store(true, Relaxed);
    traffic.await_mark(1);

    settings.replace = true;
    let new = load::load_with(second, Path::new(PINS), &settings).unwrap();
    traffic.await_mark(mark);
    traffic.is_dense.store(false, Relaxed);
    assert_eq!(traffic.totals()[0], unfiltered, "a datagram has passed the filter by");
    let map_ids = |loaded: &Loaded| Vec::from_iter(loaded.maps.iter().map(|map| map.id));
    assert_eq!(map_ids(&new), map_ids(&old));
    assert!(old.programs.iter().all(|old| new.programs.iter().all(|new| new.id != old.id)));

    switch.set("off");
    let (after, heap) = (traffic.totals(), Heap::open(&new.heap.unwrap().pin).unwrap());
    let counted = heap.u64_at(heap.variable("in_heap").unwrap().pointer).unwrap().load(Relaxed);
    assert_eq!(counted, 100 + after[1] + after[2] - before[1] - before[2]);
    drop(heap);
    load::unload(&new.name).unwrap();
}

/// In KiB: the slab objects that are in use, what `vmalloc` holds, and per-CPU memory.
fn kernel_memory() -> [i64; 3] {
    let shrink = "for cache in /sys/kernel/slab/*/shrink; do echo 1 >$cache; done";
    let settle = format!("echo 3 >/proc/sys/vm/drop_caches; sleep 1; {shrink}");
    host::output(Command::new("sh").args(["-c", &settle])).unwrap();
    let number = |line: &str, word| line.split_whitespace().nth(word)?.parse::<i64>().ok();
    let [slabs, facts] =
        ["/proc/slabinfo", "/proc/meminfo"].map(|it| fs::read_to_string(it).unwrap());
    let bytes = slabs.lines().filter_map(|line| Some(number(line, 1)? * number(line, 3)?));
    let fact =
        |name| facts.lines().find(|line| line.starts_with(name)).and_then(|it| number(it, 1));
    [bytes.sum::<i64>() / 1024, fact("VmallocUsed:").unwrap(), fact("Percpu:").unwrap()]
}

#[test]
#[ignore = "`loading/cycles.sh` runs it"]
fn inside_a_guest() {
    // Elsewhere there are no such files, and so nothing is loaded.
    let [first, second] =
        ["/root/live_O1.ko", "/root/marked_O2.ko"].map(|it| fs::read(it).unwrap());
    let count: u32 = env::var("CYCLES").unwrap().parse().unwrap();
    let traffic = &Traffic::default();
    let switch = Command::new("./switch").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut switch = Switch(switch.unwrap());
    // Every other time the module takes its own place.
    let mut run = |count| {
        (0..count).for_each(|n| {
            cycle(traffic, &mut switch, &first, [(&*second, 2), (&*first, 1)][n as usize % 2])
        })
    };
    thread::scope(|scope| {
        let _ending = Ending(traffic);
        for cpu in 0..2 {
            scope.spawn(move || traffic.send_from(cpu));
        }
        run(2 + count / 100);
        kernel_memory();
        let (before, start) = (kernel_memory(), Instant::now());
        for done in (0..count).step_by(STEP) {
            if done > 0 {
                println!("after {done} cycles and {:.0?}: {:?}", start.elapsed(), kernel_memory());
            }
            run((count - done).min(STEP as u32));
        }
        let (seconds, after) = (start.elapsed().as_secs(), kernel_memory());
        println!("{count} cycles in {seconds} s; datagrams by mark: {:?}", traffic.totals());
        println!("KiB in slabs, vmalloc and per CPU: {before:?} before, {after:?} after");
        assert!(after.iter().sum::<i64>() - before.iter().sum::<i64>() <= SLACK_KIB);
    });
    assert!(switch.0.wait().unwrap().success());
}
