//! SMF if the client opens with an SMF login, and otherwise raw.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::preamble::{LegOutline, Preamble};
use super::raw::Raw;
use super::smf::negotiation::Negotiation;
use super::smf::{self, Smf};
use super::{Envelope, Error, Framer, Framing, Layout, Piece, Protocol, Session, Side};

pub struct Auto;

impl Protocol for Auto {
    fn name(&self) -> &'static str {
        "auto"
    }

    fn open(&self, framing: &Framing) -> Rc<dyn Session> {
        Rc::new(Guess { is_smf: Rc::default(), smf: Smf.open(framing) })
    }

    fn is_framed(&self) -> bool {
        false
    }

    fn guesses(&self) -> bool {
        true
    }
}

struct Guess {
    /// `None` until the first bytes decide.
    is_smf: Rc<Cell<Option<bool>>>,
    smf: Rc<dyn Session>,
}

impl Guess {
    fn as_smf(&self) -> Option<&dyn Session> {
        self.is_smf.get()?.then_some(&*self.smf)
    }
}

impl Session for Guess {
    fn framer(&self, source: Side) -> Box<dyn Framer> {
        Box::new(Either {
            is_smf: self.is_smf.clone(),
            source,
            smf: self.smf.framer(source),
            start: Vec::new(),
        })
    }

    fn envelope(&self, source: Side) -> Envelope {
        self.as_smf().map_or(Envelope::EMPTY, |smf| smf.envelope(source))
    }

    fn takes_trailer(&self) -> bool {
        self.as_smf().is_none_or(Session::takes_trailer)
    }

    fn keepalive(&self) -> Option<Duration> {
        self.as_smf()?.keepalive()
    }

    fn preamble(&self, legs: [LegOutline; 2]) -> Option<Box<dyn Preamble>> {
        Some(Box::new(Negotiation::if_smf(legs)?))
    }
}

struct Either {
    is_smf: Rc<Cell<Option<bool>>>,
    source: Side,
    smf: Box<dyn Framer>,
    /// The first two bytes, which may come one at a time.
    start: Vec<u8>,
}

impl Framer for Either {
    fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Piece<'a>, Error> {
        if self.is_smf.get().is_none() {
            self.start.extend(input.iter().take(2));
            self.is_smf.set(if self.source == Side::Client {
                smf::opens_with_login(&self.start)
            } else {
                Some(false)
            });
        }
        if self.is_smf.get() == Some(false) { Raw.next(input) } else { self.smf.next(input) }
    }

    fn at_boundary(&self) -> bool {
        self.is_smf.get() != Some(true) || self.smf.at_boundary()
    }

    fn describe(&mut self, start: &[u8], layout: &mut Layout) {
        if self.is_smf.get() == Some(true) {
            self.smf.describe(start, layout);
        }
    }
}
