//! From the source's bytes to plain ones that are safe to pass on.

use super::FaultKind;
use super::diagnosis::Appearance;
use crate::buffer::{Buffer, CHUNK};
use crate::codec::{self, Codec, Decoder, Position, Settings};

/// Bytes of another format can decode by chance, but not this many.
const WELL_UNDER_WAY: usize = 256;

pub struct DecodeStage {
    pub wire: Buffer,
    decoding: Option<Decoding>,
    /// The first bytes, kept to explain a failure.
    start: Vec<u8>,
    delivered: usize,
}

struct Decoding {
    codec: Codec,
    decoder: Box<dyn Decoder>,
    plain: Buffer,
    /// How much of `plain` may pass. The rest is from a block that has not ended: the peer has
    /// not flushed it, and it may yet prove damaged.
    ready: usize,
    /// The decoder stopped for lack of room, not of input.
    has_more: bool,
    /// Reported once all that came before it has passed.
    error: Option<codec::Error>,
}

impl DecodeStage {
    pub fn new(decoding: Option<&Settings>) -> Self {
        Self {
            wire: Buffer::default(),
            decoding: decoding.map(Decoding::new),
            start: Vec::new(),
            delivered: 0,
        }
    }

    pub fn set_decoding(&mut self, decoding: Option<&Settings>) {
        *self = Self { wire: std::mem::take(&mut self.wire), ..Self::new(decoding) };
    }

    pub fn has_work(&self) -> bool {
        !self.wire.is_empty()
            || self
                .decoding
                .as_ref()
                .is_some_and(|decoding| decoding.ready > 0 || decoding.has_more || decoding.error.is_some())
    }

    /// The next plain bytes, a chunk at most. Empty if the input so far yields none.
    pub fn available(&mut self) -> Result<&[u8], FaultKind> {
        let unseen = Appearance::SAMPLE - self.start.len();
        if unseen > 0 && self.delivered == 0 {
            self.start.extend(self.wire.iter().take(unseen));
        }
        let plain = match &mut self.decoding {
            Some(decoding) => decoding.available(&mut self.wire).map_err(FaultKind::Decode)?,
            None => &self.wire,
        };
        Ok(&plain[..plain.len().min(CHUNK)])
    }

    pub fn consume(&mut self, len: usize) {
        self.delivered = self.delivered.saturating_add(len);
        match &mut self.decoding {
            Some(decoding) => {
                decoding.plain.consume(len);
                decoding.ready -= len;
            }
            None => self.wire.consume(len),
        }
    }

    /// Checks an end of input here, and says whether the peer is known to have meant it.
    pub fn finish(&self) -> Result<bool, FaultKind> {
        match self.decoding.as_ref().map(|decoding| decoding.decoder.position()) {
            Some(Position::MidBlock) => Err(FaultKind::Decode(codec::Error::Truncated)),
            Some(Position::FlushPoint) => Ok(false),
            Some(Position::Trailer) | None => Ok(true),
        }
    }

    pub fn rest(&mut self) {
        if let Some(decoding) = &mut self.decoding {
            decoding.decoder.rest();
        }
    }

    pub fn shrink(&mut self) {
        self.decoding.iter_mut().for_each(|decoding| decoding.plain.shrink());
    }

    pub fn memory(&self) -> usize {
        self.decoding.as_ref().map_or(0, |decoding| decoding.decoder.memory())
    }

    pub fn is_well_under_way(&self) -> bool {
        self.delivered >= WELL_UNDER_WAY
    }

    pub fn is_stuck_on_foreign_start(&self) -> bool {
        self.delivered == 0 && self.finish().is_err() && self.foreign_start().is_some()
    }

    pub fn decoding_advice(&self, error: &codec::Error) -> Option<String> {
        let codec = self.decoding.as_ref()?.codec;
        match self.foreign_start() {
            Some(appearance) => Some(appearance.advice(Some(codec))),
            None if self.delivered == 0
                && *error != codec::Error::Truncated
                && Codec::from_magic(&self.start) != Some(codec) =>
            {
                Some(format!("this leg expects {codec}: check that both ends have the same `compression`"))
            }
            None => None,
        }
    }

    pub fn framing_advice(&self) -> Option<String> {
        match Appearance::of(&self.start) {
            _ if self.decoding.is_some() => None,
            Some(appearance @ (Appearance::TlsHello | Appearance::Compressed(_))) => {
                Some(appearance.advice(None))
            }
            _ => Some("check this port's `protocol`, and set `compression` if the peer compresses".into()),
        }
    }

    fn foreign_start(&self) -> Option<Appearance> {
        let expected = Appearance::Compressed(self.decoding.as_ref()?.codec);
        Appearance::of(&self.start).filter(|appearance| *appearance != expected)
    }
}

impl Decoding {
    fn new(settings: &Settings) -> Self {
        Self {
            codec: settings.codec,
            decoder: settings.decoder(),
            plain: Buffer::default(),
            ready: 0,
            has_more: false,
            error: None,
        }
    }

    fn available(&mut self, wire: &mut Buffer) -> Result<&[u8], codec::Error> {
        if self.ready == 0 && self.error.is_none() {
            let mut unread = &wire[..];
            self.error = self.decoder.decode(&mut unread, &mut self.plain).err();
            wire.consume(wire.len() - unread.len());
            self.has_more = self.error.is_none() && self.plain.len() >= CHUNK;
            // A block can be of any length, so one that fills the buffer passes before it ends.
            let unsettled = Some(self.decoder.unsettled())
                .filter(|len| !self.has_more || *len < self.plain.len())
                .unwrap_or(0);
            self.ready = self.plain.len().saturating_sub(unsettled);
        }
        match &self.error {
            Some(error) if self.ready == 0 => Err(error.clone()),
            _ => Ok(&self.plain[..self.ready]),
        }
    }
}
