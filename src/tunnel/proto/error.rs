//! Why a tunnel can't be made, or can't continue.

use std::fmt::Display;

use super::memory::BudgetExceeded;
use super::wire::StreamId;
use crate::codec;
use crate::connection::{Close, Reason};

/// The two hellos have no parameters in common.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each field is that end's list, as in its hello")]
pub enum NegotiationError {
    /// No common version of the format.
    #[error(
        "the dialling end speaks versions {dialler:?} of the tunnel, and the listening end {listener:?}: upgrade the older one"
    )]
    Version { dialler: Vec<u32>, listener: Vec<u32> },
    /// No common codec.
    #[error(
        "the dialling end has the codecs {dialler:?}, and the listening end {listener:?}: upgrade the older one"
    )]
    Codec { dialler: Vec<String>, listener: Vec<String> },
}

/// What ends a tunnel, by the party at fault.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectionError {
    #[error("protocol error: {0}")]
    Protocol(#[from] ProtocolError),
    #[error(transparent)]
    Decompression(codec::Error),
    #[error(transparent)]
    Compression(codec::Error),
    #[error(transparent)]
    Memory(#[from] BudgetExceeded),
    #[error("its link was lost ({0}), and not resumed in time")]
    NotResumed(String),
    #[error("the other end answered nothing for 15 minutes")]
    IdleTimeout,
    #[error("one end has stopped")]
    DrainTimeout,
}

/// The peer sent what docs/tunnel-format.md doesn't allow.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum ProtocolError {
    #[error("a record ends inside a frame")]
    Truncated,
    #[error("a number exceeds 64 bits")]
    NumberOverflow,
    #[error("{field}={value} exceeds limit={limit}")]
    LimitExceeded { field: &'static str, value: u64, limit: u64 },
    #[error("unknown {field}={value}")]
    UnknownValue { field: &'static str, value: u64 },
    #[error("ACK offset={offset} is not the end of an unacknowledged record that has been sent")]
    InvalidAck { offset: u64 },
    #[error("PONG without a PING")]
    UnexpectedPong,
    #[error("a record has {len} bytes of coded data and no frame with a run")]
    UnexpectedData { len: usize },
    #[error("FORGET count={count} exceeds dedup table length={len}")]
    InvalidForget { count: usize, len: usize },
    #[error("stream={id}: {error}")]
    Stream { id: StreamId, error: StreamError },
}

/// A protocol error in a frame for one stream.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum StreamError {
    #[error("OPEN with an id that the peer may not use")]
    InvalidOpen,
    #[error("a frame for a stream that is not open")]
    NotOpen,
    #[error("CLOSE before FIN in both directions")]
    EarlyClose,
    #[error("data after FIN")]
    DataAfterFin,
    #[error("data length={len} exceeds credit={credit}")]
    CreditExceeded { len: usize, credit: usize },
    #[error("a dedup frame from the end that opened the stream")]
    DedupByOpener,
    #[error("dedup entry={entry} does not exist")]
    UnknownEntry { entry: u64 },
    #[error("dedup table size={size} exceeds limit={limit}")]
    DedupTableFull { size: usize, limit: usize },
    #[error("the PATCH shape doesn't fit entry length={entry_len} and run length={run_len}")]
    InvalidPatch { entry_len: usize, run_len: usize },
}

impl ProtocolError {
    pub(super) fn check_limit(field: &'static str, value: u64, limit: usize) -> Result<usize, Self> {
        let limit = limit as u64;
        if value <= limit { Ok(value as usize) } else { Err(Self::LimitExceeded { field, value, limit }) }
    }
}

impl From<ConnectionError> for Close {
    fn from(error: ConnectionError) -> Self {
        let reason = match error {
            ConnectionError::Decompression(_) => Reason::Decompression,
            ConnectionError::Compression(_) => Reason::Internal,
            ConnectionError::Memory(_) => Reason::Memory,
            _ => Reason::Tunnel,
        };
        Self { reason, ..create_tunnel_close(error) }
    }
}

/// The close of every stream of a tunnel that has failed for `cause`.
pub fn create_tunnel_close(cause: impl Display) -> Close {
    Close::new(Reason::Tunnel, None, format!("the tunnel failed: {cause}"))
}
