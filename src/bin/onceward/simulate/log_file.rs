//! The lines of one log, gzipped or not.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

use crate::Failure;

/// Envoy takes 60 KiB of headers by default. The rest is for a test's body.
pub(super) const MAX_LINE: usize = 2 << 20;
const GZIP: [u8; 2] = [0x1f, 0x8b];

pub(super) struct LogFile {
    pub name: String,
    /// How many lines have been read.
    pub lines: u64,
    reader: BufReader<Box<dyn Read + Send>>,
}

impl LogFile {
    pub(super) fn open(path: &Path, progress: &ProgressBar) -> Result<Self, Failure> {
        let (name, input): (_, io::Result<Box<dyn Read + Send>>) = if path == Path::new("-") {
            ("<stdin>".to_owned(), Ok(Box::new(io::stdin())))
        } else {
            (path.display().to_string(), File::open(path).map(|file| Box::new(file) as _))
        };
        match input.and_then(|input| unzipped(progress.wrap_read(input))) {
            Ok(input) => Ok(Self { name, lines: 0, reader: BufReader::new(input) }),
            Err(error) => Err(Failure::Usage(format!("cannot read {name}: {error}"))),
        }
    }

    /// Returns false at the end. Of a line that is too long, it keeps one byte more than `MAX_LINE`.
    pub(super) fn read_line(&mut self, line: &mut Vec<u8>) -> Result<bool, Failure> {
        line.clear();
        let mut result = (&mut self.reader).take(MAX_LINE as u64 + 1).read_until(b'\n', line);
        if line.len() > MAX_LINE && !line.ends_with(b"\n") {
            result = self.reader.skip_until(b'\n');
        }
        if let Err(error) = result {
            let Self { name, lines, .. } = self;
            return Err(Failure::Usage(format!("cannot read {name} after line {lines}: {error}")));
        }
        self.lines += u64::from(!line.is_empty());
        Ok(!line.is_empty())
    }
}

fn unzipped(mut input: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut start = Vec::new();
    (&mut input).take(2).read_to_end(&mut start)?;
    let is_gzip = start == GZIP;
    let whole = Cursor::new(start).chain(input);
    Ok(if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) })
}
