//! Frames (AMQP 0-9-1, 4.2), and the few methods that matter here.

use std::ops::Range;

use crate::protocol::{Error, be32};

/// A type, a channel and a size.
pub const HEADER: usize = 7;
pub const END: u8 = 0xce;

/// [`Frame::parse`] needs no more: a content header has its body's size here.
pub const MAX_HEAD: usize = HEADER + 12;

const GREETING_LEN: usize = 8;

const CONNECTION: u16 = 10;
const BASIC: u16 = 60;

#[derive(Clone, Copy)]
pub struct Frame {
    pub kind: Kind,
    pub channel: u16,
    /// With its header and end.
    pub len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The protocol header, which a broker also sends to refuse a version.
    Greeting,
    Method(Method),
    ContentHeader {
        body_size: usize,
    },
    Body,
    /// Such as a heartbeat.
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Login,
    /// Of the connection, as is `CloseOk`.
    Close,
    CloseOk,
    Publish,
    Return,
    Deliver,
    GetOk,
    Other,
}

impl Frame {
    /// The frame that begins with `start`, once that is enough to tell.
    #[inline(always)]
    pub fn parse(start: &[u8]) -> Result<Option<Self>, Error> {
        match start.first() {
            None | Some(1..=8) => Ok(Self::parse_typed(start)),
            Some(b'A') => start.first_chunk().map(Self::parse_greeting).transpose(),
            Some(_) => Err(Error::Malformed("bad AMQP frame: its type is unknown")),
        }
    }

    #[inline(always)]
    fn parse_typed(start: &[u8]) -> Option<Self> {
        let size = be32(start, 3)?;
        let kind = match start[0] {
            1 if size >= 4 => Kind::Method(Method::of(be32(start, HEADER)?)),
            2 if size >= 12 => {
                let body_size = u64::from_be_bytes(*start.get(HEADER + 4..)?.first_chunk()?);
                Kind::ContentHeader { body_size: body_size.try_into().unwrap_or(usize::MAX) }
            }
            3 => Kind::Body,
            _ => Kind::Other,
        };
        let channel = u16::from_be_bytes([start[1], start[2]]);
        Some(Self { kind, channel, len: size.saturating_add(HEADER + 1) })
    }

    #[cold]
    fn parse_greeting(greeting: &[u8; GREETING_LEN]) -> Result<Self, Error> {
        match greeting {
            // Plain, or with a layer of TLS or SASL.
            [b'A', b'M', b'Q', b'P', 0 | 2 | 3, 1, 0, 0] => Err(Error::Malformed(
                "the peer speaks AMQP 1.0, and protocol = \"amqp\" is 0-9-1: set protocol = \"raw\"",
            )),
            [b'A', b'M', b'Q', b'P', ..] => Ok(Self { kind: Kind::Greeting, channel: 0, len: GREETING_LEN }),
            _ => Err(Error::Malformed("bad AMQP protocol header")),
        }
    }

    /// Between its header and its end.
    pub fn size(&self) -> usize {
        self.len - HEADER - 1
    }
}

/// The frames that `start` begins to show, each with the place of its contents.
pub fn frames(start: &[u8]) -> impl Iterator<Item = (Kind, Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let frame = Frame::parse(start.get(at..)?).ok()??;
        let contents = at + HEADER;
        at = at.checked_add(frame.len)?;
        Some((frame.kind, contents..at - 1))
    })
}

impl Method {
    fn of(id: usize) -> Self {
        match ((id >> 16) as u16, id as u16) {
            // start-ok, secure, secure-ok and update-secret.
            (CONNECTION, 11 | 20 | 21 | 70) => Self::Login,
            (CONNECTION, 50) => Self::Close,
            (CONNECTION, 51) => Self::CloseOk,
            (BASIC, 40) => Self::Publish,
            (BASIC, 50) => Self::Return,
            (BASIC, 60) => Self::Deliver,
            (BASIC, 71) => Self::GetOk,
            _ => Self::Other,
        }
    }

    pub fn has_content(self) -> bool {
        matches!(self, Self::Publish | Self::Return | Self::Deliver | Self::GetOk)
    }

    /// Where the exchange and the routing key are, if `start` of the frame holds both. Each follows
    /// a byte with its length.
    pub fn route(self, start: &[u8]) -> Option<[Range<usize>; 2]> {
        let string = |at: usize| Some(at + 1..at + 1 + usize::from(*start.get(at)?));
        let arguments = HEADER + 4;
        let exchange = string(match self {
            // A reserved field.
            Self::Publish => arguments + 2,
            // A reply's code and text.
            Self::Return => string(arguments + 2)?.end,
            // A consumer's tag, the delivery's, and a flag.
            Self::Deliver => string(arguments)?.end + 9,
            Self::GetOk => arguments + 9,
            _ => return None,
        })?;
        let key = string(exchange.end)?;
        (key.end <= start.len()).then_some([exchange, key])
    }
}
