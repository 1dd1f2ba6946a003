//! One message a line. Half a line would be taken for a whole one, so it is held back.

use std::mem;
use std::rc::Rc;

use super::{
    Ends, Envelope, Error, Framer, Framing, Layout, Need, Piece, Protocol, Session, Simple, admit, take,
};
use crate::buffer::CHUNK;

pub const ENVELOPE: Envelope = Envelope::new(|line, _, each| {
    each(line.trim_ascii_end());
    Ok(())
});

pub struct Lines;

impl Protocol for Lines {
    fn name(&self) -> &'static str {
        "lines"
    }

    fn marks_logins(&self) -> bool {
        false
    }

    fn open(&self, &Framing { max_message, .. }: &Framing) -> Rc<dyn Session> {
        Rc::new(Simple { framer: move |_| Splitter { max_message, held: Vec::new() }, envelope: ENVELOPE })
    }

    fn default_max_message(&self) -> usize {
        1 << 20
    }
}

struct Splitter {
    max_message: usize,
    held: Vec<u8>,
}

impl Framer for Splitter {
    fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Piece<'a>, Error> {
        let newline = memchr::memchr(b'\n', input);
        admit(self.held.len() + newline.unwrap_or(input.len()), self.max_message)?;
        let bytes = take(input, newline.map_or(input.len(), |at| at + 1));
        if newline.is_some() && self.held.is_empty() {
            return Ok(Piece::new(bytes, Ends::Message));
        }
        self.held.extend_from_slice(bytes);
        Ok(match newline {
            Some(_) => Piece::new(mem::take(&mut self.held), Ends::Message),
            None => Piece::held_back(),
        })
    }

    fn at_boundary(&self) -> bool {
        self.held.is_empty()
    }

    fn describe(&mut self, _: &[u8], layout: &mut Layout) {
        layout.payload = Some(0..usize::MAX);
    }

    fn finish(&mut self, deliberately: bool) -> Result<Option<Piece<'static>>, Error> {
        match self.at_boundary() {
            true => Ok(None),
            false if deliberately => Ok(Some(Piece::new(mem::take(&mut self.held), Ends::Message))),
            false => Err(Error::Truncated),
        }
    }

    fn need(&self) -> Need {
        match self.held.len() {
            ..=CHUNK => Need::default(),
            now => Need { now, most: self.max_message + 1 },
        }
    }
}
