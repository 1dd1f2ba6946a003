//! Framing for protocols whose header gives the message's length. Nothing is held back.

use std::marker::PhantomData;

use super::{Ends, Error, Framer, Layout, Piece, admit, take};

/// SMF's is the longest.
const MAX_HEADER: usize = 12;

pub trait Header {
    /// The length of the message that begins with `start`, once that is enough to tell.
    fn length(start: &[u8]) -> Result<Option<Length>, Error>;

    fn is_login(_start: &[u8]) -> bool {
        false
    }

    /// As [`Framer::describe`].
    fn describe(_start: &[u8], _layout: &mut Layout) {}
}

pub struct Length {
    /// What the header says, which `max_message` limits.
    pub declared: usize,
    /// Header bytes that the declared length leaves out.
    pub uncounted: usize,
}

pub struct Prefixed<H> {
    max_message: usize,
    header: [u8; MAX_HEADER],
    /// How much of a header that is still incomplete has passed.
    header_len: usize,
    remaining: usize,
    is_login: bool,
    protocol: PhantomData<H>,
}

impl<H> Prefixed<H> {
    pub fn new(max_message: usize) -> Self {
        Self {
            max_message,
            header: [0; MAX_HEADER],
            header_len: 0,
            remaining: 0,
            is_login: false,
            protocol: PhantomData,
        }
    }
}

impl<H: Header> Framer for Prefixed<H> {
    fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Piece<'a>, Error> {
        if self.remaining == 0 {
            let passed = self.header_len;
            let known = MAX_HEADER.min(passed + input.len());
            self.header[passed..known].copy_from_slice(&input[..known - passed]);
            self.is_login = H::is_login(&self.header[..known]);
            let Some(length) = H::length(&self.header[..known])? else {
                self.header_len = known;
                return Ok(Piece {
                    bytes: take(input, known - passed).into(),
                    ends: Ends::Nothing,
                    is_login: self.is_login,
                });
            };
            admit(length.declared, self.max_message)?;
            self.remaining = length.declared + length.uncounted - passed;
            self.header_len = 0;
        }
        let bytes = take(input, self.remaining);
        self.remaining -= bytes.len();
        let ends = if self.remaining == 0 { Ends::Message } else { Ends::Nothing };
        Ok(Piece { bytes: bytes.into(), ends, is_login: self.is_login })
    }

    fn at_boundary(&self) -> bool {
        self.remaining == 0 && self.header_len == 0
    }

    fn describe(&mut self, start: &[u8], layout: &mut Layout) {
        H::describe(start, layout);
    }
}
