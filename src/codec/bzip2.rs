//! bzip2. Its own flush leaves nothing readable, so each flush ends a stream and begins another.

use std::io;

use async_compression::codecs::{BzDecoder, BzEncoder, DecodeV2, EncodeV2};
use async_compression::core::Level;
use async_compression::core::util::{PartialBuffer, WriteBuffer};

use super::{Decoder, Encoder, End, Error, Position, Settings};
use crate::buffer::{Buffer, CHUNK};

/// The library's default effort before it changes to its sort for repetitive data.
const WORK_FACTOR: u32 = 30;

/// Even an empty stream allocates megabytes.
const MAX_STREAMS_PER_CALL: usize = 32;

/// A level is a block size in this unit.
const BLOCK_UNIT: usize = 100_000;

/// "BZh" and the level's digit.
const HEADER: usize = 4;

pub struct Compressor {
    level: i32,
    stream: Option<BzEncoder>,
    started: bool,
}

impl Compressor {
    pub fn new(settings: &Settings) -> Self {
        Self { level: settings.level, stream: None, started: false }
    }
}

impl Encoder for Compressor {
    fn encode(&mut self, data: &[u8], end: End, out: &mut Buffer) -> Result<(), Error> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None if data.is_empty() && (self.started || end < End::Stream) => return Ok(()),
            None => {
                // A block larger than the data is waste.
                let enough = if end == End::More { 9 } else { data.len().div_ceil(80_000).clamp(1, 9) };
                BzEncoder::new(Level::Precise(self.level.min(enough as i32)).into(), WORK_FACTOR)
            }
        };
        self.started = true;
        let failed = |error: io::Error| Error::Library(error.to_string().into());
        let mut input = PartialBuffer::new(data);
        while !input.unwritten().is_empty() {
            append(out, CHUNK, |output| EncodeV2::encode(&mut stream, &mut input, output)).map_err(failed)?;
        }
        if end == End::More {
            self.stream = Some(stream);
        } else {
            while !append(out, CHUNK, |output| stream.finish(output)).map_err(failed)? {}
        }
        Ok(())
    }

    fn memory(&self) -> usize {
        // bzip2's manual gives this figure, and the decoder's.
        self.stream.as_ref().map_or(0, |_| 400_000 + 8 * BLOCK_UNIT * self.level as usize)
    }
}

#[derive(Default)]
pub struct Decompressor {
    stream: Option<BzDecoder>,
    /// As much of the open stream's header as has arrived.
    header: Vec<u8>,
    started: bool,
}

impl Decoder for Decompressor {
    fn decode(&mut self, input: &mut &[u8], out: &mut Buffer) -> Result<(), Error> {
        for _ in 0..MAX_STREAMS_PER_CALL {
            if out.len() >= CHUNK || input.is_empty() && self.stream.is_none() {
                break;
            }
            self.started = true;
            let stream = self.stream.get_or_insert_default();
            let mut unread = PartialBuffer::new(*input);
            let ended =
                append(out, CHUNK - out.len(), |output| DecodeV2::decode(stream, &mut unread, output))
                    .map_err(|error| Error::corrupt(error.to_string()))?;
            self.header.extend(unread.written().iter().take(HEADER - self.header.len()));
            *input = &input[unread.written_len()..];
            if !ended {
                break;
            }
            self.stream = None;
            self.header.clear();
        }
        Ok(())
    }

    fn position(&self) -> Position {
        match self.stream {
            Some(_) => Position::MidBlock,
            None if self.started => Position::Trailer,
            None => Position::FlushPoint,
        }
    }

    fn memory(&self) -> usize {
        match self.header[..] {
            [_, _, _, digit @ b'1'..=b'9'] => 100_000 + 4 * BLOCK_UNIT * usize::from(digit - b'0'),
            _ => 0,
        }
    }
}

/// Keeps what `write` produced, unless it failed.
fn append<T>(
    out: &mut Buffer,
    room: usize,
    write: impl FnOnce(&mut WriteBuffer) -> io::Result<T>,
) -> io::Result<T> {
    let mut output = WriteBuffer::new_initialized(out.spare(room));
    let result = write(&mut output)?;
    let written = output.written_len();
    out.commit(written);
    Ok(result)
}
