//! Snappy's framing format. Chunks share no history.

use std::cell::RefCell;

use super::blocks::{self, Format, little_endian};
use super::{Encoder, End, Error, Medium, Position, Settings};
use crate::buffer::Buffer;

const IDENTIFIER: &[u8] = b"\xff\x06\x00\x00sNaPpY";
const MAX_CHUNK_DATA: usize = 64 << 10;
const COMPRESSED: u8 = 0x00;
const STORED: u8 = 0x01;

/// The format has no trailer. On a link, empty padding stands in: every reader skips it.
const TRAILER: &[u8] = b"\xfe\x00\x00\x00";

thread_local! {
    static ENCODER: RefCell<snap::raw::Encoder> = RefCell::new(snap::raw::Encoder::new());
}

pub fn compress_block(data: &[u8], room: &mut [u8]) -> Result<usize, Error> {
    ENCODER
        .with_borrow_mut(|encoder| encoder.compress(data, room))
        .map_err(|error| Error::Library(error.to_string().into()))
}

/// Decodes a bare block of `most` bytes or fewer, and gives its length.
pub fn decompress_block(block: &[u8], most: usize, out: &mut Buffer) -> Result<usize, Error> {
    let corrupt = || Error::corrupt("invalid block");
    let len = snap::raw::decompress_len(block).ok().filter(|len| *len <= most).ok_or_else(corrupt)?;
    snap::raw::Decoder::new().decompress(block, out.spare(len)).map_err(|_| corrupt())?;
    out.commit(len);
    Ok(len)
}

pub fn opens(start: &[u8]) -> bool {
    start.first() == IDENTIFIER.first()
}

fn masked_checksum(data: &[u8]) -> [u8; 4] {
    crc32c::crc32c(data).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

pub struct Compressor {
    medium: Medium,
    started: bool,
}

impl Compressor {
    pub fn new(settings: &Settings) -> Self {
        Self { medium: settings.medium, started: false }
    }
}

impl Encoder for Compressor {
    fn encode(&mut self, data: &[u8], end: End, out: &mut Buffer) -> Result<(), Error> {
        if !self.started && (!data.is_empty() || end == End::Stream) {
            self.started = true;
            out.extend(IDENTIFIER);
        }
        for data in data.chunks(MAX_CHUNK_DATA) {
            let (header, body) = out.spare(8 + snap::raw::max_compress_len(data.len())).split_at_mut(8);
            let compressed = compress_block(data, body)?;
            let (kind, len) = if compressed < data.len() {
                (COMPRESSED, compressed)
            } else {
                body[..data.len()].copy_from_slice(data);
                (STORED, data.len())
            };
            header[..4].copy_from_slice(&((len as u32 + 4) << 8 | u32::from(kind)).to_le_bytes());
            header[4..].copy_from_slice(&masked_checksum(data));
            out.commit(8 + len);
        }
        if end == End::Stream && self.medium == Medium::Link {
            out.extend(TRAILER);
        }
        Ok(())
    }
}

pub struct Chunks {
    medium: Medium,
    started: bool,
}

impl Chunks {
    pub fn new(settings: &Settings) -> Self {
        Self { medium: settings.medium, started: false }
    }
}

impl Format for Chunks {
    fn measure(&self, start: &[u8]) -> Result<usize, Error> {
        if !self.started || opens(start) {
            if !blocks::begins_like(start, IDENTIFIER) {
                return Err(Error::corrupt("not a snappy stream"));
            }
            return Ok(IDENTIFIER.len());
        }
        if let Some(0x02..=0x7f) = start.first() {
            return Err(Error::corrupt("reserved chunk type"));
        }
        Ok(4 + self.medium.limit().admit(little_endian(start, 1, 3).unwrap_or(0))?)
    }

    fn decode(&mut self, chunk: &[u8], out: &mut Buffer) -> Result<Position, Error> {
        self.started = true;
        if chunk[0] > STORED {
            return Ok(if chunk == TRAILER { Position::Trailer } else { Position::FlushPoint });
        }
        let (checksum, body) =
            chunk[4..].split_at_checked(4).ok_or(Error::corrupt("a chunk has no checksum"))?;
        let room = out.spare(MAX_CHUNK_DATA);
        let len = if chunk[0] == COMPRESSED {
            snap::raw::Decoder::new().decompress(body, room).map_err(|_| Error::corrupt("invalid chunk"))?
        } else {
            room.get_mut(..body.len()).ok_or(Error::corrupt("a chunk is too long"))?.copy_from_slice(body);
            body.len()
        };
        if masked_checksum(&room[..len]) != checksum {
            return Err(Error::corrupt("incorrect checksum"));
        }
        out.commit(len);
        Ok(Position::FlushPoint)
    }
}
