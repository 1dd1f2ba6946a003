//! A run of Blosc 1 chunks: a byte shuffle, which groups the like bytes of numbers, then LZ4.

use super::blocks::{self, Format, little_endian};
use super::{Encoder, End, Error, Medium, Position, Settings};
use crate::buffer::{Buffer, CHUNK};

/// Doubles and 64-bit integers; also the default of Blosc's Python package.
pub const DEFAULT_TYPESIZE: u8 = 8;

const HEADER: usize = 16;
const FORMAT_VERSION: u8 = 2;
const INNER_ZSTD: u8 = 4;

pub struct Compressor {
    settings: Settings,
    /// Kept back so that chunks hold whole elements.
    pending: Buffer,
    started: bool,
}

impl Compressor {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), pending: Buffer::default(), started: false }
    }
}

impl Encoder for Compressor {
    fn encode(&mut self, data: &[u8], end: End, out: &mut Buffer) -> Result<(), Error> {
        let Settings { level, typesize, medium, .. } = self.settings;
        let full = CHUNK - CHUNK % usize::from(typesize);
        self.pending.extend(data);
        while self.pending.len() >= full || (end > End::More && !self.pending.is_empty()) {
            let len = self.pending.len().min(full);
            c_blosc::compress(&self.pending[..len], level, typesize, out)?;
            self.pending.consume(len);
            self.started = true;
        }
        // The format has no trailer. On a link, an empty chunk stands in.
        if end == End::Stream && (medium == Medium::Link || !self.started) {
            c_blosc::compress(&[], level, typesize, out)?;
        }
        self.pending.shrink();
        Ok(())
    }

    fn memory(&self) -> usize {
        self.pending.len()
    }
}

pub struct Chunks(Medium);

impl Chunks {
    pub fn new(settings: &Settings) -> Self {
        Self(settings.medium)
    }
}

impl Format for Chunks {
    fn measure(&self, start: &[u8]) -> Result<usize, Error> {
        if !blocks::begins_like(start, &[FORMAT_VERSION, 1]) {
            return Err(Error::corrupt("not a Blosc 1 chunk"));
        }
        let [Some(size), Some(block_size), Some(length)] = [4, 8, 12].map(|at| little_endian(start, at, 4))
        else {
            return Ok(HEADER);
        };
        // Blosc's zstd reads formats from before zstd 1.0, whose decoders are not fit for a network.
        if self.0 != Medium::File && start[2] >> 5 == INNER_ZSTD {
            return Err(Error::corrupt("a link takes no blosc chunks with zstd inside"));
        }
        let size = self.0.limit().admit(size)?;
        self.0.limit().admit(block_size)?;
        // Data that doesn't shrink is stored, though a writer with room to spare may not bother.
        if !(HEADER..=HEADER + size + size / 8 + 1024).contains(&(length as usize)) {
            return Err(Error::corrupt("invalid chunk length"));
        }
        Ok(length as usize)
    }

    fn decode(&mut self, chunk: &[u8], out: &mut Buffer) -> Result<Position, Error> {
        Ok(match c_blosc::decompress(chunk, out)? {
            0 => Position::Trailer,
            _ => Position::FlushPoint,
        })
    }
}

#[allow(unsafe_code)]
mod c_blosc {
    use blosc_src::{blosc_cbuffer_validate, blosc_compress_ctx, blosc_decompress_ctx};

    use super::{Buffer, Error, HEADER};

    const BYTE_SHUFFLE: i32 = 1;

    pub fn compress(data: &[u8], level: i32, typesize: u8, out: &mut Buffer) -> Result<(), Error> {
        let room = out.spare(HEADER + data.len());
        let (from, to) = (data.as_ptr().cast(), room.as_mut_ptr().cast());
        // SAFETY: both lengths are right, and the `_ctx` functions use no global state.
        let written = unsafe {
            blosc_compress_ctx(
                level,
                BYTE_SHUFFLE,
                typesize.into(),
                data.len(),
                from,
                to,
                room.len(),
                c"lz4".as_ptr(),
                0,
                1,
            )
        };
        if written <= 0 {
            return Err(Error::Library(format!("blosc error {written}").into()));
        }
        out.commit(written as usize);
        Ok(())
    }

    pub fn decompress(chunk: &[u8], out: &mut Buffer) -> Result<usize, Error> {
        let mut size = 0;
        // SAFETY: the length is right.
        if unsafe { blosc_cbuffer_validate(chunk.as_ptr().cast(), chunk.len(), &mut size) } != 0 {
            return Err(Error::corrupt("invalid chunk header"));
        }
        // SAFETY: the chunk is as long as its header says, and the output has `size` bytes.
        let written = unsafe {
            blosc_decompress_ctx(chunk.as_ptr().cast(), out.spare(size).as_mut_ptr().cast(), size, 1)
        };
        if usize::try_from(written) != Ok(size) {
            return Err(Error::corrupt("invalid chunk, or one with snappy inside"));
        }
        out.commit(size);
        Ok(size)
    }
}
