//! Telling a wrong peer apart by its first bytes. The bytes themselves are never shown.

use std::fmt;

use crate::codec::Codec;
use crate::protocol::{self, Sighting};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appearance {
    PlainText,
    Protocol(Sighting),
    TlsHello,
    ProxyHeader,
    Compressed(Codec),
}

impl Appearance {
    /// How many first bytes [`Self::of`] can use.
    pub const SAMPLE: usize = 64;

    pub fn of(start: &[u8]) -> Option<Self> {
        let is_text =
            |text: &str| text.len() > 1 && text.chars().all(|c| !c.is_control() || c.is_whitespace());
        // The sample may end inside a character.
        let text = start
            .utf8_chunks()
            .next()
            .map(|chunk| chunk.valid())
            .filter(|text| text.len() == start.len() || text.len() + 4 > Self::SAMPLE);
        Some(match start {
            [0x16, 0x03, ..] => Self::TlsHello,
            _ if start.starts_with(b"PROXY ") || start.starts_with(b"\r\n\r\n\0\r\nQUIT\n") => {
                Self::ProxyHeader
            }
            _ if let Some(seen) = protocol::ALL.iter().find_map(|known| known.recognise(start)) => {
                Self::Protocol(seen)
            }
            _ if let Some(codec) = Codec::from_magic(start) => Self::Compressed(codec),
            _ if text.is_some_and(is_text) => Self::PlainText,
            [.., 0x00, 0x00, 0xff, 0xff] => Self::Compressed(Codec::Deflate),
            _ => return None,
        })
    }

    /// What to change, on a leg whose codec is `expected`.
    pub fn advice(self, expected: Option<Codec>) -> String {
        let expected = expected.map_or("uncompressed data", Codec::name);
        let remedy = match self {
            Self::Protocol(Sighting { remedy: Some(remedy), .. }) => remedy.into(),
            Self::PlainText | Self::Protocol(_) => {
                "compress it (`zipwire compress`, or a zipwire at that end), or set compression = \"none\""
                    .into()
            }
            Self::TlsHello => "connect to a TLS port, or set `tls` on this leg".into(),
            Self::ProxyHeader => "list the sender in `proxy_protocol`".into(),
            Self::Compressed(codec) => format!("send {expected}, or set compression = \"{codec}\""),
        };
        format!("the stream looks like {self}, but this leg expects {expected}: {remedy}")
    }
}

impl fmt::Display for Appearance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PlainText => "plain text",
            Self::Protocol(seen) => seen.what,
            Self::TlsHello => "a TLS hello",
            Self::ProxyHeader => "a PROXY header",
            Self::Compressed(codec) => codec.name(),
        })
    }
}
