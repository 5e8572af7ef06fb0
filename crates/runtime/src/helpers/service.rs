//! The [services](kopsc_platform::cancel::Service) for heaps and cancellation.

use kopsc_platform::cancel::{Point, run};

/// `NUMA_NO_NODE`, and the only node.
const NODES: [i32; 2] = [-1, 0];

helpers! {
    fn poll(machine, _control, record) {
        // SAFETY: the record lies in the frame of the run's gate, which waits for this call.
        let deadline = unsafe { &mut *((record + u64::from(run::DEADLINE)) as *mut u64) };
        machine.watch.poll(deadline).unwrap_or(-1) as u64
    }

    fn cancelled(machine, control, point) {
        match Point::decode(point as u32) {
            Some(point) => machine.watch.cancelled(Some(machine.watch.program_at(control)), point),
            None => machine.held.misuse = Some("was cancelled for no cause"),
        }
        0
    }

    fn supply(machine, _control, end) {
        machine.watch.set_wary(true);
        machine.heap.as_mut().map_or(0, |heap| heap.supply(end))
    }

    fn alloc_pages(machine, _control, pointer, count, node, flags) {
        machine.watch.set_wary(true);
        let heap = machine.heap.as_mut().filter(|_| flags == 0 && NODES.contains(&(node as i32)));
        heap.and_then(|heap| heap.alloc_pages(pointer, count as u32)).unwrap_or(0)
    }

    fn free_pages(machine, _control, pointer, count) {
        if let Some(heap) = &mut machine.heap {
            heap.free_pages(pointer, count as u32);
        }
        0
    }
}
