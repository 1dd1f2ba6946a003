//! Zstandard (RFC 8878). Each [`End::Forget`] ends a frame.

use std::sync::Arc;

use zstd_safe::zstd_sys::ZSTD_EndDirective as Directive;
use zstd_safe::{CCtx, CParameter, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

use super::blocks::{self, Format, little_endian};
use super::spares::Spares;
use super::{Dictionary, Encoder, End, Error, Limit, Medium, Position, Settings};
use crate::buffer::Buffer;

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const MAX_BLOCK: usize = 128 << 10;

/// The library reads no larger window.
pub const MAX_WINDOW_LOG: u32 = if usize::BITS < 64 { 30 } else { 31 };

/// A context that has grown larger than this is freed, not kept as a spare.
const MAX_SPARE_SIZE: usize = 4 << 20;

/// The most that a decoder needs beside its window: tables, three blocks and a dictionary.
const BESIDE_WINDOW: usize = 640 << 10;

/// The level, and whether it is for a link. These bound a compressor's size.
type Sizing = (i32, bool);

// A context is slow to shrink, so a spare serves only a frame that could need its size.
thread_local! {
    static COMPRESSORS: Spares<(Sizing, CCtx<'static>)> = const { Spares::new() };
    static DECOMPRESSORS: Spares<(Option<Arc<Dictionary>>, DCtx<'static>)> = const { Spares::new() };
}

pub fn describe_dictionary(id: Option<u32>) -> String {
    id.map_or("no dictionary".into(), |id| format!("dictionary {id}"))
}

pub fn library_error(code: usize) -> Error {
    Error::Library(zstd_safe::get_error_name(code).into())
}

pub struct Compressor {
    settings: Settings,
    frame: Option<CCtx<'static>>,
    started: bool,
}

impl Compressor {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), frame: None, started: false }
    }

    fn sizing(&self) -> Sizing {
        (self.settings.level, self.settings.medium == Medium::Link)
    }

    fn begin_frame(&self) -> Result<CCtx<'static>, usize> {
        let Settings { level, medium, ref dictionary, .. } = self.settings;
        let spare = COMPRESSORS.with(|spares| spares.take(|(sizing, _)| *sizing == self.sizing()));
        let mut context = spare.map(|(_, context)| context).unwrap_or_default();
        context.reset(ResetDirective::SessionAndParameters)?;
        context.set_parameter(CParameter::CompressionLevel(level))?;
        if medium == Medium::File {
            context.set_parameter(CParameter::ChecksumFlag(true))?;
        } else if let Medium::Batch { len } = medium {
            // Some clients can't read a large frame that doesn't state its size.
            context.set_pledged_src_size(Some(len as u64))?;
        } else {
            // The levels' own sizes take from 1 MB to 90 MB for each connection.
            let (window, table) = match level {
                ..=1 => (18, 14),
                2..=3 => (18, 15),
                4..=9 => (20, 17),
                _ => (21, 19),
            };
            context.set_parameter(CParameter::MaxBlockSize(64 << 10))?;
            context.set_parameter(CParameter::WindowLog(window))?;
            context.set_parameter(CParameter::HashLog(table))?;
            context.set_parameter(CParameter::ChainLog(table))?;
        }
        if let Some(dictionary) = dictionary {
            context.ref_cdict(&dictionary.digested)?;
        }
        Ok(context)
    }
}

impl Encoder for Compressor {
    fn encode(&mut self, data: &[u8], end: End, out: &mut Buffer) -> Result<(), Error> {
        let mut context = match self.frame.take() {
            Some(context) => context,
            None if data.is_empty() && (self.started || end < End::Stream) => return Ok(()),
            None => self.begin_frame().map_err(library_error)?,
        };
        self.started = true;
        let directive = match end {
            End::More => Directive::ZSTD_e_continue,
            End::Flush => Directive::ZSTD_e_flush,
            End::Forget | End::Stream => Directive::ZSTD_e_end,
        };
        let mut input = InBuffer::around(data);
        loop {
            // With room for a whole block, zstd writes here and not to a buffer of its own.
            let mut output = OutBuffer::around(out.spare(zstd_safe::compress_bound(MAX_BLOCK)));
            let left = context.compress_stream2(&mut output, &mut input, directive).map_err(library_error)?;
            let written = output.pos();
            out.commit(written);
            if input.pos() == data.len() && (left == 0 || end == End::More) {
                break;
            }
        }
        if end < End::Forget {
            self.frame = Some(context);
        } else if context.sizeof() <= MAX_SPARE_SIZE {
            COMPRESSORS.with(|spares| spares.give((self.sizing(), context)));
        }
        Ok(())
    }

    fn memory(&self) -> usize {
        self.frame.as_ref().map_or(0, CCtx::sizeof)
    }
}

pub struct Frames {
    limit: Limit,
    dictionary: Option<Arc<Dictionary>>,
    frame: Option<Frame>,
}

struct Frame {
    context: DCtx<'static>,
    checksum_len: usize,
}

/// The first byte of a frame header, which says what the others are.
struct Descriptor(u8);

impl Descriptor {
    fn window_len(&self) -> usize {
        usize::from(self.0 & 0x20 == 0)
    }

    fn dictionary_id_len(&self) -> usize {
        [0, 1, 2, 4][usize::from(self.0 & 3)]
    }

    fn content_size_len(&self) -> usize {
        [1 - self.window_len(), 2, 4, 8][usize::from(self.0 >> 6)]
    }

    fn checksum_len(&self) -> usize {
        usize::from(self.0 & 4)
    }
}

impl Frames {
    pub fn new(settings: &Settings) -> Self {
        let limit = settings.max_window.map_or(settings.medium.limit(), Limit);
        Self { limit, dictionary: settings.dictionary.clone(), frame: None }
    }

    fn begin_frame(&self, header: &[u8]) -> Result<Frame, Error> {
        let descriptor = Descriptor(header[4]);
        let window = if descriptor.window_len() == 1 {
            (8 + u64::from(header[5] & 7)) << (7 + (header[5] >> 3))
        } else {
            zstd_safe::get_frame_content_size(header).ok().flatten().unwrap_or(0)
        };
        let most = self.limit.admit(window)? + BESIDE_WINDOW;
        let theirs = zstd_safe::get_dict_id_from_frame(header).map(u32::from);
        let ours = self.dictionary.as_deref().map(Dictionary::id);
        if theirs != ours {
            return Err(Error::WrongDictionary { theirs, ours });
        }
        let ours = self.dictionary.as_ref().map(Arc::as_ptr);
        let spare = DECOMPRESSORS.with(|spares| {
            spares.take(|(loaded, context)| {
                loaded.as_ref().map(Arc::as_ptr) == ours && context.sizeof() <= most
            })
        });
        let context = match spare {
            Some((_, context)) => context,
            None => self.new_context().map_err(library_error)?,
        };
        Ok(Frame { context, checksum_len: descriptor.checksum_len() })
    }

    fn new_context(&self) -> Result<DCtx<'static>, usize> {
        let mut context = DCtx::create();
        // `begin_frame` has applied our own limit.
        context.set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG))?;
        if let Some(dictionary) = &self.dictionary {
            context.load_dictionary(&dictionary.bytes)?;
        }
        Ok(context)
    }
}

impl Format for Frames {
    fn measure(&self, start: &[u8]) -> Result<usize, Error> {
        let Some(frame) = &self.frame else {
            if blocks::is_skippable_frame(start) {
                return blocks::measure_skippable_frame(start, self.limit);
            }
            if !blocks::begins_like(start, &MAGIC) {
                return Err(Error::corrupt("not a zstd frame"));
            }
            return Ok(5 + start.get(4).map_or(0, |&byte| {
                let descriptor = Descriptor(byte);
                descriptor.window_len() + descriptor.dictionary_id_len() + descriptor.content_size_len()
            }));
        };
        let Some(header) = little_endian(start, 0, 3) else { return Ok(3) };
        let (is_last, kind, size) = (header & 1 == 1, header >> 1 & 3, header as usize >> 3);
        if kind == 3 || size > MAX_BLOCK {
            return Err(Error::corrupt("invalid block header"));
        }
        let is_one_repeated_byte = kind == 1;
        Ok(3 + if is_one_repeated_byte { 1 } else { size } + if is_last { frame.checksum_len } else { 0 })
    }

    fn decode(&mut self, block: &[u8], out: &mut Buffer) -> Result<Position, Error> {
        let mut frame = match self.frame.take() {
            Some(frame) => frame,
            None if blocks::is_skippable_frame(block) => return Ok(Position::Trailer),
            None => self.begin_frame(block)?,
        };
        let mut input = InBuffer::around(block);
        let mut output = OutBuffer::around(out.spare(MAX_BLOCK + 1));
        let wanted = (frame.context.decompress_stream(&mut output, &mut input))
            .map_err(|code| Error::corrupt(zstd_safe::get_error_name(code)))?;
        if input.pos() < block.len() {
            return Err(Error::corrupt("invalid block size"));
        }
        let written = output.pos();
        out.commit(written);
        if wanted > 0 {
            self.frame = Some(frame);
            return Ok(Position::FlushPoint);
        }
        if frame.context.sizeof() <= MAX_SPARE_SIZE {
            DECOMPRESSORS.with(|spares| spares.give((self.dictionary.clone(), frame.context)));
        }
        Ok(Position::Trailer)
    }

    fn memory(&self) -> usize {
        // The library reserves the window as it reads the header.
        self.frame.as_ref().map_or(0, |frame| frame.context.sizeof())
    }
}
