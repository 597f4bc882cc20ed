//! Merges logs, and sorts their requests by start. A line is written when its request ends.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::path::PathBuf;
use std::sync::Arc;

use indicatif::ProgressBar;
use onceward::Millis;
use serde::Serialize;

use super::log::{self, Entry, Names, Place, Why};
use super::log_file::{LogFile, MAX_LINE};
use crate::{Failure, output};

/// How many omitted lines of each kind are named.
const EXAMPLES: usize = 5;
/// The buffer is full at this many bytes for each line that it may hold, or at `MIN_BYTES`.
const BYTES_PER_LINE: usize = 2048;
const MIN_BYTES: usize = 64 << 20;

pub(crate) struct Logs {
    pub names: Vec<String>,
    /// Without blank lines and comments.
    pub lines: u64,
    pub skipped: Omitted,
    pub late: Omitted,
    /// Whether some line has `expect`, even if it cannot be read.
    pub has_tests: bool,
    files: Vec<Open>,
    /// The logs that have more lines, by how far they have come.
    unfinished: BinaryHeap<Reverse<(Millis, usize)>>,
    wanted: Names,
    /// By start, and then in the order of reading. Each has the length of its line.
    buffer: BTreeMap<(Millis, u64), (Arc<Entry>, usize)>,
    capacity: usize,
    bytes: usize,
    /// The start of the last request that was given out.
    released: Millis,
    line: Vec<u8>,
    progress: ProgressBar,
}

struct Open {
    file: LogFile,
    /// The start of its latest request.
    previous: Millis,
}

/// Lines that were not simulated.
#[derive(Default, Serialize)]
pub(crate) struct Omitted {
    pub count: u64,
    pub first: Vec<OmittedLine>,
}

#[derive(Serialize)]
pub(crate) struct OmittedLine {
    pub log: String,
    pub line: u64,
    pub reason: String,
}

impl Logs {
    /// `capacity` is the number of lines that a request may be behind.
    pub(crate) fn open(paths: &[PathBuf], wanted: Names, capacity: usize) -> Result<Self, Failure> {
        let size =
            |path: &PathBuf| path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        let progress = output::progress("Simulating", paths.iter().map(size).sum());
        let open = |path: &PathBuf| Ok(Open { file: LogFile::open(path, &progress)?, previous: 0 });
        let files = paths.iter().map(open).collect::<Result<Vec<_>, Failure>>()?;
        Ok(Self {
            names: files.iter().map(|open| open.file.name.clone()).collect(),
            lines: 0,
            skipped: Omitted::default(),
            late: Omitted::default(),
            has_tests: false,
            unfinished: (0..files.len()).map(|log| Reverse((0, log))).collect(),
            files,
            wanted,
            buffer: BTreeMap::new(),
            capacity,
            bytes: 0,
            released: 0,
            line: Vec::new(),
            progress,
        })
    }

    pub(crate) fn hide_progress(&self) {
        self.progress.finish_and_clear();
    }

    /// The request that began next.
    pub(crate) fn next(&mut self) -> Result<Option<Arc<Entry>>, Failure> {
        let max_bytes = self.capacity.saturating_mul(BYTES_PER_LINE).max(MIN_BYTES);
        while self.buffer.len() <= self.capacity
            && self.bytes < max_bytes
            && let Some(Reverse((_, log))) = self.unfinished.pop()
        {
            let before = self.files[log].previous;
            if self.files[log].file.read_line(&mut self.line)? {
                self.take_line(Place { log, line: self.files[log].file.lines });
                // The earlier of two, so that one wild time does not hold a log back.
                self.unfinished.push(Reverse((before.min(self.files[log].previous), log)));
            }
        }
        let Some((_, (entry, length))) = self.buffer.pop_first() else { return Ok(None) };
        (self.released, self.bytes) = (entry.start, self.bytes - length);
        Ok(Some(entry))
    }

    fn take_line(&mut self, place: Place) {
        let Open { file, previous } = &mut self.files[place.log];
        // Checking is much faster than converting.
        let text = match str::from_utf8(&self.line) {
            Ok(text) => text.into(),
            Err(_) => String::from_utf8_lossy(&self.line),
        };
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || text.starts_with('#') {
            return;
        }
        self.lines += 1;
        let parsed = match self.line.len() {
            ..=MAX_LINE => log::parse(text, &self.wanted, *previous),
            _ => Err(format!("it is longer than {} MiB", MAX_LINE >> 20).into()),
        };
        let mut entry = match parsed {
            Ok(entry) => entry,
            Err(why) => {
                self.has_tests |= text.starts_with('{') && text.contains("\"expect");
                return self.skipped.add(&file.name, place, || why);
            }
        };
        (entry.place, *previous) = (place, entry.start);
        self.has_tests |= entry.expect.is_some();
        // Played now, it would join a burst that never was.
        if entry.start < self.released {
            let behind = (self.released - entry.start) as f64 / 1000.0;
            return self.late.add(&file.name, place, || format!("{behind} s too late").into());
        }
        self.bytes += text.len();
        self.buffer.insert((entry.start, self.lines), (Arc::new(entry), text.len()));
    }
}

impl Omitted {
    fn add(&mut self, log: &str, place: Place, why: impl FnOnce() -> Why) {
        self.count += 1;
        if self.first.len() < EXAMPLES {
            let (log, reason) = (log.to_owned(), why().chars().take(300).collect());
            self.first.push(OmittedLine { log, line: place.line, reason });
        }
    }
}
