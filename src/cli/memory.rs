//! What happens at the end of memory: a refusal in gresim's words, and no abort.

use std::alloc::{GlobalAlloc, Layout};
use std::io::Write;

use mimalloc::MiMalloc;

use crate::io::last_opened;

/// mimalloc, whose huge pages spare a short run most of its page faults, but for what it does when nothing is left.
pub struct Refusing;

fn or_refuse(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        last_opened(|file| {
            let cause = "there is not enough memory for this input, or it is damaged";
            writeln!(
                std::io::stderr(),
                "error: {file}: {cause}\n  fix: try fewer --threads or a shorter period, or allow more memory"
            )
            .ok();
        });
        std::process::exit(1);
    }
    block
}

// SAFETY: every call goes to mimalloc unchanged, and nothing here allocates or unwinds.
unsafe impl GlobalAlloc for Refusing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        or_refuse(unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        or_refuse(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        or_refuse(unsafe { MiMalloc.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}
