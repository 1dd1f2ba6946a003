//! An exchange at a connection's start that settles how its legs carry the rest. It does no I/O:
//! it is told what was heard, and says what to do.

use super::{Error, Side};
use crate::codec::Codec;

/// A leg as it is configured.
#[derive(Clone, Copy)]
pub struct LegOutline {
    pub codec: Option<Codec>,
    pub has_tls: bool,
    pub may_leave_tls: bool,
}

pub trait Preamble {
    /// The steps to take, in order. The preamble is over unless the last is to listen.
    fn advance(&mut self, heard: Heard) -> Result<Vec<Step>, Error>;

    /// Checks a message that is still arriving, since it is held whole.
    fn admit(&self, start: &[u8]) -> Result<(), Error>;
}

pub enum Heard<'a> {
    /// The connection has just begun.
    Nothing,
    /// All the client's bytes so far, which stay unread.
    Opening(&'a [u8]),
    /// The broker spoke first, or the client is not going to.
    NoOpening,
    Message(Side, Vec<u8>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// As a login: flushed, and apart from any history.
    Send {
        to: Side,
        message: Vec<u8>,
    },
    /// Switches a leg's configured codec off, or on with fresh streams.
    Compress(Side, bool),
    LeaveTls(Side),
    /// Closes a leg after what has been sent, so that its peer reads that as an answer.
    HangUp(Side),
    /// Ends the connection, because of what this side wants or lacks.
    Fail(Side, &'static str),
    Listen(Listen),
}

/// If a side that is listened to ends in order, so does the preamble.
#[derive(Debug, PartialEq, Eq)]
pub enum Listen {
    /// For more of the client's first bytes.
    Opening {
        unless_broker_speaks: bool,
    },
    /// For a whole message from the broker, reading nothing from the client meanwhile.
    Broker,
    Either,
}
