//! The messages on a link.

use super::{Reader, Writer};
use crate::buffer::Buffer;
use crate::connection::Close;
use crate::tunnel::proto::error::ProtocolError;

/// Twice the most that we send.
const MAX_RECORD_LEN: usize = 512 << 10;

const ACK: u64 = 0;
const PING: u64 = 1;
const PONG: u64 = 2;
const ABORT: u64 = 3;
const ACK_REQUEST: u64 = 4;
/// A record's type is this plus its length.
const RECORD_BASE: u64 = 8;

pub(crate) enum Message<'a> {
    Record(&'a [u8]),
    /// The bytes of records received so far.
    Ack(u64),
    /// Only for a peer whose hello has `acks_on_request`.
    AckRequest,
    Ping,
    Pong,
    Abort(Close),
}

impl<'a> Message<'a> {
    /// The first message in `input` and its length, or `None` if it is incomplete.
    pub(crate) fn read(input: &'a [u8]) -> Result<Option<(Self, usize)>, ProtocolError> {
        let mut reader = Reader(input);
        match Self::parse(&mut reader) {
            Ok(message) => Ok(Some((message, input.len() - reader.0.len()))),
            Err(ProtocolError::Truncated) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn parse(reader: &mut Reader<'a>) -> Result<Self, ProtocolError> {
        Ok(match reader.read_number()? {
            ACK => Self::Ack(reader.read_number()?),
            ACK_REQUEST => Self::AckRequest,
            PING => Self::Ping,
            PONG => Self::Pong,
            ABORT => Self::Abort(reader.read_cause()?),
            value @ ..=RECORD_BASE => {
                return Err(ProtocolError::UnknownValue { field: "message type", value });
            }
            value => {
                let len = ProtocolError::check_limit("record length", value - RECORD_BASE, MAX_RECORD_LEN)?;
                Self::Record(reader.read_bytes(len)?)
            }
        })
    }

    pub(crate) fn write(&self, output: &mut Buffer) {
        output.extend(&self.to_vec());
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        let mut output = Vec::new();
        match self {
            Self::Record(record) => {
                output.reserve_exact(3 + record.len());
                output.write_number(RECORD_BASE + record.len() as u64).write_bytes(record)
            }
            Self::Ack(offset) => output.write_number(ACK).write_number(*offset),
            Self::AckRequest => output.write_number(ACK_REQUEST),
            Self::Ping => output.write_number(PING),
            Self::Pong => output.write_number(PONG),
            Self::Abort(close) => output.write_number(ABORT).write_cause(close),
        };
        output
    }
}
