//! The one typed reason with which every connection ends.

use std::io::{self, ErrorKind};

use super::Reason;
use crate::pipeline::{Fault, FaultKind};
use crate::protocol::{self, Side};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Close {
    pub reason: Reason,
    /// The leg at fault.
    pub leg: Option<Side>,
    /// Never holds a payload, password or key.
    pub cause: Option<String>,
    /// It arose at the other end of a tunnel.
    pub is_remote: bool,
}

impl Close {
    /// Both directions ended in order. Every other close has a cause, and resets both legs.
    pub fn in_order(reason: Reason) -> Self {
        Self { reason, leg: None, cause: None, is_remote: false }
    }

    pub fn new(reason: Reason, leg: impl Into<Option<Side>>, cause: impl ToString) -> Self {
        Self { reason, leg: leg.into(), cause: Some(cause.to_string()), is_remote: false }
    }

    pub fn from_io(leg: Side, error: &io::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidData => Self::new(Reason::Tls, leg, error),
            ErrorKind::TimedOut => Self::unanswered(leg),
            _ => Self::new(Reason::Reset, leg, error),
        }
    }

    /// For the log.
    pub fn end_name(is_remote: bool) -> &'static str {
        if is_remote { "other_end" } else { "this_end" }
    }

    pub fn probe() -> Self {
        Self::new(Reason::Probe, Side::Client, "it left without sending anything, as a health check does")
    }

    pub fn unanswered(leg: Side) -> Self {
        Self::new(Reason::Timeout, leg, "no answer for `timeouts.keepalive`")
    }

    pub fn out_of_time() -> Self {
        Self::new(Reason::Drain, None, "it was still carrying data when `drain` ran out, and was reset")
    }

    pub fn from_fault(source: Side, fault: &Fault) -> Self {
        let reason = match fault.kind {
            FaultKind::Decode(_) => Reason::Decompression,
            FaultKind::Frame(protocol::Error::TooLarge { .. }) => Reason::MaxMessage,
            FaultKind::Frame(_) => Reason::Framing,
            FaultKind::Encode(_) => Reason::Internal,
        };
        Self::new(reason, source, fault)
    }
}
