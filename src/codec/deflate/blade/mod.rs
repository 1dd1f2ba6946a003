//! Our own deflate encoder, for a flush after every message on thousands of streams.
//!
//! The libraries are built for files: they keep 300 KiB for each stream, and build Huffman trees
//! at every flush. This keeps a window and three small tables. Everything else is the thread's,
//! because each call writes whole blocks and leaves no more than seven bits behind.

mod bits;
mod block;
mod huffman;
mod matcher;
mod names;
mod stock;
mod symbols;
mod units;
mod window;

use std::cell::RefCell;
use std::mem;

use self::bits::{BitWriter, Carry};
pub use self::matcher::Effort;
use self::matcher::Match;
pub use self::units::{NamesOnly, encode_unmatched};
use self::window::Window;
use crate::buffer::Buffer;
use crate::codec::{Encoder, End, Error};

thread_local! {
    static MATCHES: RefCell<Vec<Match>> = const { RefCell::new(Vec::new()) };
}

pub struct Blade {
    window: Window,
    output: Output,
}

impl Blade {
    pub fn new(effort: Effort) -> Self {
        Self { window: Window::new(effort), output: Output::default() }
    }
}

impl Encoder for Blade {
    fn encode(&mut self, data: &[u8], end: End, out: &mut Buffer) -> Result<(), Error> {
        for part in window::parts(data) {
            MATCHES.with_borrow_mut(|matches| {
                self.window.find(part, end >= End::Forget && part.len() == data.len(), &[], matches);
                self.output.write(out, part.len(), |writer| block::write(part, matches, writer));
            });
        }
        self.output.end(end, out);
        if end >= End::Forget {
            self.window.forget();
        }
        Ok(())
    }

    fn rest(&mut self) {
        self.window.rest();
    }
}

/// What one block leaves for the next.
#[derive(Default)]
struct Output {
    carry: Carry,
    unflushed: bool,
}

impl Output {
    /// Lends `write` room for `len` bytes of data.
    fn write(&mut self, out: &mut Buffer, len: usize, write: impl FnOnce(&mut BitWriter)) {
        let mut writer = BitWriter::new(out.spare(block::bound(len)), self.carry);
        write(&mut writer);
        let written;
        (written, self.carry) = writer.finish();
        out.commit(written);
        self.unflushed = len > 0;
    }

    fn end(&mut self, end: End, out: &mut Buffer) {
        if end >= End::Flush && mem::take(&mut self.unflushed) {
            self.write(out, 0, block::write_sync_flush);
        }
    }
}
