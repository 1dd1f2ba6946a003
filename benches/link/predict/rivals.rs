//! What the libraries send for the same messages.

use std::ffi::c_int;
use std::io::Write;
use std::mem::MaybeUninit;

use anyhow::{Result, anyhow, ensure};
use zstd_safe::zstd_sys::ZSTD_EndDirective::ZSTD_e_flush;
use zstd_safe::{CCtx, CParameter, InBuffer, OutBuffer};

/// `stripped` leaves out what a record's own length could imply, since `predict` relies on that too.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub whole: usize,
    pub stripped: usize,
}

/// The empty stored block's two lengths.
const SYNC_FLUSH: usize = 4;
/// An empty block of six bits, and its padding.
const BROTLI_FLUSH: usize = 1;
const ZSTD_BLOCK_HEADER: usize = 3;
/// The magic number, the flags and the window's size.
const ZSTD_FRAME_HEADER: usize = 6;

/// No message costs more than its plain bytes, as if those could be chosen for free.
fn measure(
    messages: &[Vec<u8>],
    implied: usize,
    mut code: impl FnMut(&[u8]) -> Result<usize>,
) -> Result<Size> {
    messages.iter().try_fold(Size::default(), |size, message| {
        let len = code(message)?;
        let stripped = len.saturating_sub(implied).min(message.len());
        Ok(Size { whole: size.whole + len, stripped: size.stripped + stripped })
    })
}

pub fn zlib(messages: &[Vec<u8>]) -> Result<Size> {
    let mut zlib = Zlib::new()?;
    measure(messages, SYNC_FLUSH, |message| zlib.deflate(message, libz_sys::Z_SYNC_FLUSH))
}

pub fn deflate_alone(messages: &[Vec<u8>]) -> Result<Size> {
    let mut zlib = Zlib::new()?;
    measure(messages, 0, |message| zlib.deflate(message, libz_sys::Z_FINISH))
}

pub fn brotli(messages: &[Vec<u8>]) -> Result<Size> {
    let mut writer = brotli::CompressorWriter::new(Vec::new(), 64 << 10, 9, 22);
    measure(messages, BROTLI_FLUSH, |message| {
        writer.write_all(message)?;
        writer.flush()?;
        Ok(std::mem::take(writer.get_mut()).len())
    })
}

pub fn zstd(messages: &[Vec<u8>]) -> Result<Size> {
    let (mut context, mut out) = (zstd_19()?, Vec::new());
    measure(messages, ZSTD_BLOCK_HEADER, |message| {
        out.clear();
        out.reserve(zstd_safe::compress_bound(message.len()));
        let (output, input) = (&mut OutBuffer::around(&mut out), &mut InBuffer::around(message));
        let left = context.compress_stream2(output, input, ZSTD_e_flush).map_err(zstd_error)?;
        ensure!(left == 0, "zstd did not flush");
        Ok(output.pos())
    })
}

pub fn zstd_alone(dictionary: &[u8], messages: &[Vec<u8>]) -> Result<Size> {
    let mut context = zstd_19()?;
    context.load_dictionary(dictionary).map_err(zstd_error)?;
    measure(messages, ZSTD_FRAME_HEADER + ZSTD_BLOCK_HEADER, |message| {
        let mut out = Vec::with_capacity(zstd_safe::compress_bound(message.len()));
        context.compress2(&mut out, message).map_err(zstd_error)
    })
}

fn zstd_19() -> Result<CCtx<'static>> {
    let mut context = CCtx::create();
    for parameter in
        [CParameter::CompressionLevel(19), CParameter::ContentSizeFlag(false), CParameter::DictIdFlag(false)]
    {
        context.set_parameter(parameter).map_err(zstd_error)?;
    }
    Ok(context)
}

fn zstd_error(code: usize) -> anyhow::Error {
    anyhow!("zstd: {}", zstd_safe::get_error_name(code))
}

/// The original zlib, at level 6 and with no wrapper.
struct Zlib(Box<MaybeUninit<libz_sys::z_stream>>);

#[allow(unsafe_code)]
impl Zlib {
    fn new() -> Result<Self> {
        let (mut zlib, size) = (Self(Box::new(MaybeUninit::zeroed())), size_of::<libz_sys::z_stream>());
        // SAFETY: zlib fills in a zeroed stream, which its box keeps at one address.
        let code = unsafe {
            libz_sys::deflateInit2_(
                zlib.0.as_mut_ptr(),
                6,
                8,
                -15,
                8,
                0,
                libz_sys::zlibVersion(),
                size as c_int,
            )
        };
        ensure!(code == libz_sys::Z_OK, "zlib did not start");
        Ok(zlib)
    }

    /// The length of the output. After `Z_FINISH` it starts afresh.
    fn deflate(&mut self, message: &[u8], flush: c_int) -> Result<usize> {
        let (stream, mut out) = (self.0.as_mut_ptr(), vec![0; 2 * message.len() + 64]);
        // SAFETY: the stream has been set up, both buffers outlive the call, and zlib only reads the input.
        let (code, room) = unsafe {
            ((*stream).next_in, (*stream).avail_in) =
                (message.as_ptr().cast_mut(), message.len().try_into()?);
            ((*stream).next_out, (*stream).avail_out) = (out.as_mut_ptr(), out.len().try_into()?);
            let outcome = (libz_sys::deflate(stream, flush), (*stream).avail_out as usize);
            if flush == libz_sys::Z_FINISH {
                libz_sys::deflateReset(stream);
            }
            outcome
        };
        ensure!(code >= libz_sys::Z_OK && room > 0, "zlib did not flush");
        Ok(out.len() - room)
    }
}

#[allow(unsafe_code)]
impl Drop for Zlib {
    fn drop(&mut self) {
        // SAFETY: zlib takes a stream that it has set up, or a zeroed one.
        unsafe { libz_sys::deflateEnd(self.0.as_mut_ptr()) };
    }
}
