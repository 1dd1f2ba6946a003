//! Inflation by zlib-rs, a block at a time.

use super::Container;
use super::partial_flush::Tail;
use crate::buffer::{Buffer, CHUNK};
use crate::codec::{Decoder, Error, Medium, Position};

pub struct Decompressor {
    container: Container,
    /// Tapes and block devices fill a gzip file's last block with zeros.
    skips_padding: bool,
    /// Made at the first byte, so that a silent peer costs nothing.
    stream: Option<zlib::Stream>,
    /// All that a resting raw stream needs to go on.
    window: Vec<u8>,
    position: Position,
    unsettled: usize,
    tail: Tail,
}

impl Decompressor {
    pub fn new(container: Container, medium: Medium) -> Self {
        Self {
            container,
            skips_padding: container == Container::Gzip && medium == Medium::File,
            stream: None,
            window: Vec::new(),
            position: Position::FlushPoint,
            unsettled: 0,
            tail: Tail::new(container),
        }
    }
}

impl Decoder for Decompressor {
    fn decode(&mut self, input: &mut &[u8], out: &mut Buffer) -> Result<(), Error> {
        while out.len() < CHUNK && (!input.is_empty() || self.position == Position::MidBlock) {
            let stream = match &mut self.stream {
                Some(stream) => stream,
                none => none.insert(zlib::Stream::new(
                    match self.container {
                        Container::Raw => -15,
                        Container::Zlib => 15,
                        Container::Gzip => 15 + 16,
                    },
                    &std::mem::take(&mut self.window),
                )?),
            };
            if self.position == Position::Trailer {
                // An uncompressed SMF login reads as an empty final block, so this must not pass.
                if self.container == Container::Raw {
                    return Err(Error::TrailingBytes);
                }
                if self.skips_padding && input[0] == 0 {
                    *input = &input[input.iter().take_while(|byte| **byte == 0).count()..];
                    continue;
                }
                stream.reset();
            }
            let step = stream.inflate_block(input, out.spare(CHUNK - out.len()));
            out.commit(step.written);
            self.tail.extend(&input[..step.read]);
            *input = &input[step.read..];
            self.unsettled += step.written;
            match step.stop? {
                zlib::Stop::InBlock if step.read + step.written == 0 => break,
                zlib::Stop::InBlock | zlib::Stop::FinalBlockEnd => self.position = Position::MidBlock,
                zlib::Stop::BlockEnd { unused_bits } => {
                    self.tail.end_block(unused_bits, self.unsettled == 0);
                    self.unsettled = 0;
                    self.position = if unused_bits == 0 { Position::FlushPoint } else { Position::MidBlock };
                }
                zlib::Stop::StreamEnd => (self.unsettled, self.position) = (0, Position::Trailer),
            }
        }
        Ok(())
    }

    fn position(&self) -> Position {
        match self.position {
            Position::MidBlock if self.tail.is_partial_flush() => Position::FlushPoint,
            position => position,
        }
    }

    fn unsettled(&self) -> usize {
        self.unsettled
    }

    fn rest(&mut self) {
        // After a partial flush the stream stays, since it holds the start of the next block.
        if self.container == Container::Raw
            && self.position == Position::FlushPoint
            && let Some(stream) = self.stream.take()
        {
            self.window = stream.window();
        }
    }
}

/// zlib's C interface, the only one that says where a block ends.
#[allow(unsafe_code)]
mod zlib {
    use std::ffi::CStr;

    use libz_rs_sys as z;

    use crate::codec::Error;

    pub struct Stream(Box<z::z_stream>);

    pub struct Step {
        pub read: usize,
        pub written: usize,
        pub stop: Result<Stop, Error>,
    }

    pub enum Stop {
        InBlock,
        BlockEnd {
            /// Read already, but part of the next block.
            unused_bits: u32,
        },
        /// Not yet the end of the stream: a checksum may follow.
        FinalBlockEnd,
        StreamEnd,
    }

    // Flags in `data_type`. The bits below them count unused input bits.
    const IN_FINAL_BLOCK: i32 = 64;
    const AT_BLOCK_END: i32 = 128;

    impl Stream {
        /// Only a raw stream can start with a `window`.
        pub fn new(window_bits: i32, window: &[u8]) -> Result<Self, Error> {
            let mut stream = Box::<z::z_stream>::default();
            let size = size_of::<z::z_stream>() as i32;
            // SAFETY: the stream is valid, and the box keeps it at one address.
            if unsafe { z::inflateInit2_(&mut *stream, window_bits, z::zlibVersion(), size) } != z::Z_OK {
                return Err(Error::Library("out of memory".into()));
            }
            if !window.is_empty() {
                // SAFETY: the stream is initialised, and the length is right.
                unsafe { z::inflateSetDictionary(&mut *stream, window.as_ptr(), window.len() as u32) };
            }
            Ok(Self(stream))
        }

        pub fn window(&self) -> Vec<u8> {
            let (mut window, mut len) = (vec![0; 32 << 10], 0);
            // SAFETY: the stream is initialised, and no window is larger than this.
            unsafe { z::inflateGetDictionary(&*self.0, window.as_mut_ptr(), &mut len) };
            window[..len as usize].to_vec()
        }

        pub fn reset(&mut self) {
            // SAFETY: `new` initialised the stream.
            unsafe { z::inflateReset(&mut *self.0) };
        }

        pub fn inflate_block(&mut self, input: &[u8], output: &mut [u8]) -> Step {
            let stream = &mut *self.0;
            let [offered, room] =
                [input.len(), output.len()].map(|len| u32::try_from(len).unwrap_or(u32::MAX));
            (stream.next_in, stream.avail_in) = (input.as_ptr(), offered);
            (stream.next_out, stream.avail_out) = (output.as_mut_ptr(), room);
            // SAFETY: the stream is initialised, and points into slices that outlive the call.
            let stop = match unsafe { z::inflate(stream, z::Z_BLOCK) } {
                z::Z_STREAM_END => Ok(Stop::StreamEnd),
                z::Z_OK | z::Z_BUF_ERROR => Ok(match stream.data_type & (AT_BLOCK_END | IN_FINAL_BLOCK) {
                    AT_BLOCK_END => {
                        Stop::BlockEnd { unused_bits: (stream.data_type % IN_FINAL_BLOCK) as u32 }
                    }
                    0 | IN_FINAL_BLOCK => Stop::InBlock,
                    _ => Stop::FinalBlockEnd,
                }),
                z::Z_NEED_DICT => Err(Error::corrupt("it needs a preset dictionary")),
                _ if stream.msg.is_null() => Err(Error::corrupt("invalid stream")),
                // SAFETY: a message that is not null is a static C string.
                _ => Err(Error::corrupt(unsafe { CStr::from_ptr(stream.msg) }.to_string_lossy())),
            };
            Step {
                read: (offered - stream.avail_in) as usize,
                written: (room - stream.avail_out) as usize,
                stop,
            }
        }
    }

    impl Drop for Stream {
        fn drop(&mut self) {
            // SAFETY: `new` initialised the stream, and nothing uses it after this.
            unsafe { z::inflateEnd(&mut *self.0) };
        }
    }
}
