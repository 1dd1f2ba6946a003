//! The LZ4 frame format, by the reference library. Each [`End::Forget`] ends a frame.

use super::blocks::{self, Format, little_endian};
use super::spares::Spares;
use super::{Encoder, End, Error, Medium, Position, Settings};
use crate::buffer::Buffer;

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
const LEGACY_MAGIC: [u8; 4] = [0x02, 0x21, 0x4c, 0x18];

/// No byte of a block stands for more than this many.
const MAX_EXPANSION: usize = 255;

// Flags in a frame header.
const HAS_DICTIONARY_ID: u8 = 0x01;
const HAS_CONTENT_CHECKSUM: u8 = 0x04;
const HAS_CONTENT_SIZE: u8 = 0x08;
const HAS_BLOCK_CHECKSUMS: u8 = 0x10;

const WINDOW: usize = 64 << 10;

/// A context that has served larger blocks than this is freed, not kept as a spare.
const MAX_SPARE_BLOCK: usize = 1 << 20;

// A context never shrinks, so a spare serves only the level or block size that it has served.
thread_local! {
    static COMPRESSORS: Spares<(u32, lz4f::Compression)> = const { Spares::new() };
    static DECOMPRESSORS: Spares<(usize, lz4f::Decompression)> = const { Spares::new() };
}

pub struct Compressor {
    level: u32,
    medium: Medium,
    frame: Option<lz4f::Compression>,
    started: bool,
}

impl Compressor {
    pub fn new(settings: &Settings) -> Self {
        Self { level: settings.level.unsigned_abs(), medium: settings.medium, frame: None, started: false }
    }
}

impl Encoder for Compressor {
    fn encode(&mut self, data: &[u8], end: End, out: &mut Buffer) -> Result<(), Error> {
        let mut frame = match self.frame.take() {
            Some(frame) => frame,
            None if data.is_empty() && (self.started || end < End::Stream) => return Ok(()),
            None => {
                let spare = COMPRESSORS.with(|spares| spares.take(|(level, _)| *level == self.level));
                let mut frame = spare.map_or_else(lz4f::Compression::new, |(_, frame)| Ok(frame))?;
                frame.begin(self.level, self.medium, out)?;
                frame
            }
        };
        self.started = true;
        frame.write_blocks(data, out)?;
        if end < End::Forget {
            self.frame = Some(frame);
        } else {
            frame.end(out)?;
            COMPRESSORS.with(|spares| spares.give((self.level, frame)));
        }
        Ok(())
    }

    fn memory(&self) -> usize {
        let tables = if self.level < 2 { 16 << 10 } else { 256 << 10 };
        self.frame.as_ref().map_or(0, |_| WINDOW + tables)
    }
}

/// Legacy frames count, so that they are refused and not read as something else.
pub fn opens(start: &[u8]) -> bool {
    start.starts_with(&MAGIC) || start.starts_with(&LEGACY_MAGIC) || blocks::is_skippable_frame(start)
}

/// Decodes a bare block of `most` bytes or fewer, and gives its length.
pub fn decompress_block(block: &[u8], most: usize, out: &mut Buffer) -> Result<usize, Error> {
    // A block doesn't state its length, and `most` can be far more than is worth allocating.
    let (most, mut room) = (most.min(block.len().saturating_mul(MAX_EXPANSION)), 4 * WINDOW);
    loop {
        if let Some(len) = lz4f::decompress_block(block, out.spare(room.min(most))) {
            out.commit(len);
            return Ok(len);
        }
        if room >= most {
            return Err(Error::corrupt("invalid block"));
        }
        room *= 4;
    }
}

pub struct Frames {
    medium: Medium,
    frame: Option<Frame>,
}

struct Frame {
    context: lz4f::Decompression,
    flags: u8,
    max_block: usize,
}

impl Frame {
    fn begin(header: &[u8]) -> Result<Self, Error> {
        let max_block = 1 << (8 + 2 * (header[5] >> 4 & 7));
        let spare = DECOMPRESSORS.with(|spares| spares.take(|(served, _)| *served == max_block));
        let context = spare.map_or_else(lz4f::Decompression::new, |(_, context)| Ok(context))?;
        Ok(Self { context, flags: header[4], max_block })
    }
}

impl Frames {
    pub fn new(settings: &Settings) -> Self {
        Self { medium: settings.medium, frame: None }
    }
}

impl Format for Frames {
    fn measure(&self, start: &[u8]) -> Result<usize, Error> {
        let optional = |flags: u8, flag: u8, len: usize| if flags & flag == 0 { 0 } else { len };
        let Some(frame) = &self.frame else {
            if blocks::is_skippable_frame(start) {
                return blocks::measure_skippable_frame(start, self.medium.limit());
            }
            if !blocks::begins_like(start, &MAGIC) {
                return Err(Error::corrupt("not an lz4 frame"));
            }
            let flags = start.get(4).copied().unwrap_or(0);
            return Ok(7 + optional(flags, HAS_CONTENT_SIZE, 8) + optional(flags, HAS_DICTIONARY_ID, 4));
        };
        let Some(header) = little_endian(start, 0, 4) else { return Ok(4) };
        if header == 0 {
            return Ok(4 + optional(frame.flags, HAS_CONTENT_CHECKSUM, 4));
        }
        let size = header as usize & 0x7fff_ffff;
        if size > frame.max_block {
            return Err(Error::corrupt("a block is larger than its frame allows"));
        }
        Ok(4 + size + optional(frame.flags, HAS_BLOCK_CHECKSUMS, 4))
    }

    fn decode(&mut self, block: &[u8], out: &mut Buffer) -> Result<Position, Error> {
        let mut frame = match self.frame.take() {
            Some(frame) => frame,
            None if blocks::is_skippable_frame(block) => return Ok(Position::Trailer),
            None => Frame::begin(block)?,
        };
        // A small block of a large frame needs little room.
        let room = frame.max_block.min(block.len() * MAX_EXPANSION);
        if frame.context.decode(block, room, out)? {
            if frame.max_block <= MAX_SPARE_BLOCK {
                DECOMPRESSORS.with(|spares| spares.give((frame.max_block, frame.context)));
            }
            return Ok(Position::Trailer);
        }
        self.frame = Some(frame);
        Ok(Position::FlushPoint)
    }

    fn memory(&self) -> usize {
        // The library also reserves room for a partial block, but is never given one.
        self.frame.as_ref().map_or(0, |frame| frame.max_block + 2 * WINDOW)
    }
}

#[allow(unsafe_code)]
mod lz4f {
    use std::borrow::Cow;
    use std::ffi::CStr;
    use std::ptr::{null, null_mut};

    use lz4_sys::*;

    use crate::buffer::Buffer;
    use crate::codec::{Error, Medium};

    /// More than a frame's header, or its end mark and checksum.
    const FRAMING: usize = 32;

    fn check(code: usize) -> Result<usize, Cow<'static, str>> {
        // SAFETY: both functions take any code, and the name is a static C string.
        unsafe {
            match LZ4F_isError(code) {
                0 => Ok(code),
                _ => Err(CStr::from_ptr(LZ4F_getErrorName(code)).to_string_lossy()),
            }
        }
    }

    fn append(
        out: &mut Buffer,
        room: usize,
        write: impl FnOnce(*mut u8, usize) -> usize,
    ) -> Result<(), Error> {
        let written = check(write(out.spare(room).as_mut_ptr(), room)).map_err(Error::Library)?;
        out.commit(written);
        Ok(())
    }

    pub fn decompress_block(block: &[u8], room: &mut [u8]) -> Option<usize> {
        let (len, most) = (block.len().try_into().ok()?, room.len().try_into().ok()?);
        // SAFETY: both lengths are right.
        unsafe { LZ4_decompress_safe(block.as_ptr().cast(), room.as_mut_ptr().cast(), len, most) }
            .try_into()
            .ok()
    }

    pub struct Compression(LZ4FCompressionContext);

    impl Compression {
        pub fn new() -> Result<Self, Error> {
            let mut context = LZ4FCompressionContext(null_mut());
            // SAFETY: the call only writes the pointer.
            check(unsafe { LZ4F_createCompressionContext(&mut context, LZ4F_VERSION) })
                .map_err(Error::Library)?;
            Ok(Self(context))
        }

        pub fn begin(&mut self, level: u32, medium: Medium, out: &mut Buffer) -> Result<(), Error> {
            let preferences = LZ4FPreferences {
                frame_info: LZ4FFrameInfo {
                    block_size_id: BlockSize::Max64KB,
                    // lz4-java reads only independent blocks.
                    block_mode: if let Medium::Batch { .. } = medium {
                        BlockMode::Independent
                    } else {
                        BlockMode::Linked
                    },
                    content_checksum_flag: if medium == Medium::File {
                        ContentChecksum::ChecksumEnabled
                    } else {
                        ContentChecksum::NoChecksum
                    },
                    frame_type: FrameType::Frame,
                    content_size: 0,
                    dict_id: 0,
                    block_checksum_flag: BlockChecksum::NoBlockChecksum,
                },
                compression_level: level,
                auto_flush: 1,
                favor_dec_speed: 0,
                reserved: [0; 3],
            };
            // SAFETY: the context is live, and `to` has `room` bytes.
            append(out, FRAMING, |to, room| unsafe { LZ4F_compressBegin(self.0, to, room, &preferences) })
        }

        pub fn write_blocks(&mut self, data: &[u8], out: &mut Buffer) -> Result<(), Error> {
            // A block that doesn't shrink is stored, with a 4-byte header for each 64 KiB.
            let room = data.len() + data.len() / 4096 + FRAMING;
            // SAFETY: the context is live, `to` has `room` bytes, and `data` is not used later.
            append(out, room, |to, room| unsafe {
                LZ4F_compressUpdate(self.0, to, room, data.as_ptr(), data.len(), null())
            })
        }

        pub fn end(&mut self, out: &mut Buffer) -> Result<(), Error> {
            // SAFETY: the context is live, and `to` has `room` bytes.
            append(out, FRAMING, |to, room| unsafe { LZ4F_compressEnd(self.0, to, room, null()) })
        }
    }

    impl Drop for Compression {
        fn drop(&mut self) {
            // SAFETY: the context is live, and nothing uses it after this.
            unsafe { LZ4F_freeCompressionContext(self.0) };
        }
    }

    pub struct Decompression(LZ4FDecompressionContext);

    impl Decompression {
        pub fn new() -> Result<Self, Error> {
            let mut context = LZ4FDecompressionContext(null_mut());
            // SAFETY: the call only writes the pointer.
            check(unsafe { LZ4F_createDecompressionContext(&mut context, LZ4F_VERSION) })
                .map_err(Error::Library)?;
            Ok(Self(context))
        }

        /// Decodes all of `block` into `room` bytes at most, and says whether the frame has ended.
        pub fn decode(&mut self, block: &[u8], mut room: usize, out: &mut Buffer) -> Result<bool, Error> {
            let (to, mut read) = (out.spare(room).as_mut_ptr(), block.len());
            // SAFETY: the context is live, both lengths are right, and neither buffer is used later.
            let wanted =
                check(unsafe { LZ4F_decompress(self.0, to, &mut room, block.as_ptr(), &mut read, null()) })
                    .map_err(Error::Corrupt)?;
            if read < block.len() {
                return Err(Error::corrupt("invalid block size"));
            }
            out.commit(room);
            Ok(wanted == 0)
        }
    }

    impl Drop for Decompression {
        fn drop(&mut self) {
            // SAFETY: the context is live, and nothing uses it after this.
            unsafe { LZ4F_freeDecompressionContext(self.0) };
        }
    }
}
