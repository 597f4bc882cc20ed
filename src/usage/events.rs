//! Splits server-sent events, and passes the data of each to the scanner.

use memchr::memchr2;

use super::json::Scanner;

const DATA: &[u8] = b"data:";

#[derive(Default)]
pub(super) struct Events {
    /// How many bytes of the line have come, counted as far as the length of `data:`.
    column: usize,
    /// The line is a comment or another field.
    is_ignored: bool,
    /// The last line ended with a CR, so an LF that follows at once ends no other.
    is_after_cr: bool,
}

impl Events {
    pub(super) fn read(&mut self, mut bytes: &[u8], scanner: &mut Scanner) {
        while let Some(end) = memchr2(b'\n', b'\r', bytes) {
            self.read_in_line(&bytes[..end], scanner);
            self.end_line(bytes[end], scanner);
            bytes = &bytes[end + 1..];
        }
        self.read_in_line(bytes, scanner);
    }

    fn read_in_line(&mut self, bytes: &[u8], scanner: &mut Scanner) {
        let expected = &DATA[self.column..];
        let (name, data) = bytes.split_at(expected.len().min(bytes.len()));
        self.column += name.len();
        self.is_ignored |= !expected.starts_with(name);
        if !self.is_ignored {
            // The space that may follow the colon is white space to JSON.
            scanner.read(data);
        }
    }

    fn end_line(&mut self, ending: u8, scanner: &mut Scanner) {
        let completes_crlf = self.is_after_cr && ending == b'\n';
        if self.column == 0 && !completes_crlf {
            scanner.end_event();
        } else if self.column == DATA.len() && !self.is_ignored {
            scanner.read(b"\n");
        }
        *self = Self { is_after_cr: ending == b'\r', ..Self::default() };
    }
}
