//! Bytes with no visible messages.

use std::rc::Rc;

use super::{Ends, Envelope, Error, Framer, Framing, Piece, Protocol, Session, Simple};

pub struct Raw;

impl Protocol for Raw {
    fn name(&self) -> &'static str {
        "raw"
    }

    fn open(&self, _: &Framing) -> Rc<dyn Session> {
        Rc::new(Simple { framer: |_| Self, envelope: Envelope::EMPTY })
    }

    fn is_framed(&self) -> bool {
        false
    }
}

impl Framer for Raw {
    fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Piece<'a>, Error> {
        Ok(Piece::new(std::mem::take(input), Ends::Read))
    }

    fn at_boundary(&self) -> bool {
        true
    }
}
