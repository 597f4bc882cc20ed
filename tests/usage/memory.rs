//! However large a body is, and whatever makes it large, the reader allocates no more for it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::{EVENTS, JSON, pointer, reader};

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const MB: usize = 1 << 20;

/// Reads a body in which each text is repeated to fill its size, or comes once if that is 0.
#[track_caller]
fn assert_reads_7_in_2_kib(content_type: &str, parts: &[(&str, usize)]) {
    const CHUNK: usize = 1 << 16;
    let chunk = |text: &str, size: usize| text.repeat((size.min(CHUNK) / text.len()).max(1));
    let chunks: Vec<_> =
        parts.iter().map(|&(text, size)| (chunk(text, size), (size / CHUNK).max(1))).collect();

    let before = ALLOCATED.get();
    let mut reader = reader(content_type, &["/usage/0/n"]);
    for (chunk, times) in &chunks {
        for _ in 0..*times {
            reader.on_chunk(chunk.as_bytes());
        }
    }
    reader.on_end();
    let allocated = ALLOCATED.get() - before;

    assert_eq!(reader.value(&pointer("/usage/0/n")), Some(7));
    assert!(allocated <= 2048, "it allocated {allocated} bytes");
}

#[test]
fn a_document_of_over_100_mb() {
    assert_reads_7_in_2_kib(
        JSON,
        &[
            (r#"{"text":""#, 0),
            ("long ", 80 * MB),
            (r#"\"\u00e9"#, MB),
            (r#"","deep":"#, 0),
            ("[", 4 * MB),
            ("]", 4 * MB),
            (r#",""#, 0),
            ("name/", 10 * MB),
            (r#"":1,"usage":[{"n":7."#, 0),
            ("0", MB),
            ("}", 0),
            (r#",{"n":9}"#, MB),
            ("]}", 0),
        ],
    );
}

#[test]
fn a_stream_of_over_100_mb() {
    let event = format!("data: {{\"text\":\"{}\",\"usage\":[{{\"n\":1}}]}}\n\n", "x".repeat(2000));
    assert_reads_7_in_2_kib(
        EVENTS,
        &[
            (&event, 20 * MB),
            ("data: {\"usage\":[{\"n\n\n", MB),
            (": a comment with no end", 85 * MB),
            ("\ndata: {\"usage\":[{\"n\":7}]}", 0),
        ],
    );
}
