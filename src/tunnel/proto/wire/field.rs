//! Numbers, texts and causes.

use crate::connection::{Close, Reason};
use crate::protocol::Side;
use crate::tunnel::proto::error::ProtocolError;

const MAX_TEXT_LEN: usize = 1024;
const MAX_NUMBER_LEN: usize = 10;

const CLIENT_LEG: u64 = 0;
const BROKER_LEG: u64 = 1;
const NO_LEG: u64 = 2;

/// A reason's name on the wire. Released peers depend on these, whatever the log calls them.
fn encode_reason(reason: Reason) -> &'static str {
    match reason {
        Reason::Orderly => "orderly",
        Reason::Drain => "drain",
        Reason::Probe => "probe",
        Reason::Reset => "reset",
        Reason::Decompression => "decompression",
        Reason::Framing => "framing",
        Reason::MaxMessage => "max_message",
        Reason::Memory => "memory",
        Reason::Tls => "tls",
        Reason::Negotiation => "negotiation",
        Reason::Timeout => "timeout",
        Reason::Connect => "connect",
        Reason::Denied => "denied",
        Reason::MaxConnections => "max_connections",
        Reason::ProxyHeader => "proxy_header",
        Reason::Tunnel => "tunnel",
        Reason::Quota => "quota",
        Reason::Internal => "internal",
    }
}

/// The unread bytes.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn read_bytes(&mut self, len: usize) -> Result<&'a [u8], ProtocolError> {
        self.0.split_off(..len).ok_or(ProtocolError::Truncated)
    }

    pub(crate) fn read_array<const N: usize>(&mut self) -> Result<[u8; N], ProtocolError> {
        self.read_bytes(N)?.try_into().map_err(|_| ProtocolError::Truncated)
    }

    pub(crate) fn read_number(&mut self) -> Result<u64, ProtocolError> {
        // Without this limit, the library would wait for the end of a number of any length.
        let max_len = self.0.len().min(MAX_NUMBER_LEN);
        let mut rest = &self.0[..max_len];
        let number = leb128::read::unsigned(&mut rest).map_err(|_| match max_len {
            MAX_NUMBER_LEN => ProtocolError::NumberOverflow,
            _ => ProtocolError::Truncated,
        })?;
        self.0 = &self.0[max_len - rest.len()..];
        Ok(number)
    }

    pub(crate) fn read_size(&mut self) -> Result<usize, ProtocolError> {
        ProtocolError::check_limit("size", self.read_number()?, u32::MAX as usize)
    }

    pub(crate) fn read_text(&mut self) -> Result<String, ProtocolError> {
        let len = ProtocolError::check_limit("text length", self.read_number()?, MAX_TEXT_LEN)?;
        Ok(truncate_text(&String::from_utf8_lossy(self.read_bytes(len)?)).into())
    }

    pub(crate) fn read_cause(&mut self) -> Result<Close, ProtocolError> {
        let (name, leg, cause) = (self.read_text()?, self.read_number()?, self.read_text()?);
        // A later release may have more reasons.
        let reason =
            Reason::ALL.into_iter().find(|known| encode_reason(*known) == name).unwrap_or(Reason::Tunnel);
        let leg = match leg {
            CLIENT_LEG => Some(Side::Client),
            BROKER_LEG => Some(Side::Broker),
            _ => None,
        };
        Ok(Close { is_remote: true, ..Close::new(reason, leg, cause) })
    }
}

pub(crate) trait Writer {
    fn write_number(&mut self, number: u64) -> &mut Self;
    fn write_bytes(&mut self, bytes: &[u8]) -> &mut Self;

    fn write_size(&mut self, size: usize) -> &mut Self {
        self.write_number(size as u64)
    }

    fn write_text(&mut self, text: &str) -> &mut Self {
        let text = truncate_text(text);
        self.write_size(text.len()).write_bytes(text.as_bytes())
    }

    fn write_cause(&mut self, close: &Close) -> &mut Self {
        let leg = match close.leg {
            Some(Side::Client) => CLIENT_LEG,
            Some(Side::Broker) => BROKER_LEG,
            None => NO_LEG,
        };
        let cause = close.cause.as_deref().unwrap_or_default();
        self.write_text(encode_reason(close.reason)).write_number(leg).write_text(cause)
    }
}

impl Writer for Vec<u8> {
    fn write_number(&mut self, number: u64) -> &mut Self {
        // Writing to memory can't fail.
        let _ = leb128::write::unsigned(self, number);
        self
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}

/// The prefix of `text` that fits in a text field.
pub(crate) fn truncate_text(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_LEN)]
}
