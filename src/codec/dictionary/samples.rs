//! The messages that a dictionary file keeps, so that any release can build its own model from them.

use super::DictionaryError;
use super::file::{field_len, put_field, split_field};
use crate::codec::Error;
use crate::codec::zstd::library_error;

/// Unpacked, with their lengths. It is part of the format.
const MAX_LEN: usize = 4 << 20;

/// Fixed, so that the same messages give the same file.
const SEED: u64 = 1;

const LEVEL: i32 = 9;

/// As many as fit, drawn at random. They stay shuffled, or a model would favour the input's end.
pub fn choose(messages: &[Vec<u8>]) -> Vec<&[u8]> {
    let mut chosen: Vec<_> = messages.iter().map(Vec::as_slice).collect();
    fastrand::Rng::with_seed(SEED).shuffle(&mut chosen);
    let mut room = MAX_LEN;
    chosen.retain(|message| room.checked_sub(field_len(message)).inspect(|left| room = *left).is_some());
    chosen
}

pub fn pack(samples: &[&[u8]]) -> Result<Vec<u8>, Error> {
    let mut fields = Vec::new();
    samples.iter().for_each(|sample| put_field(&mut fields, sample));
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(fields.len()));
    zstd_safe::compress(&mut frame, &fields, LEVEL).map_err(library_error)?;
    Ok(frame)
}

/// A zstd frame that is known to unpack, to one sample or more.
pub struct Packed(Vec<u8>);

impl Packed {
    /// `None` if the frame holds no samples.
    pub fn checked(frame: &[u8]) -> Result<Option<Self>, DictionaryError> {
        let mut has_any = false;
        visit(frame, |_| has_any = true).ok_or(DictionaryError::Damaged)?;
        Ok(has_any.then(|| Self(frame.to_vec())))
    }

    pub fn unpack(&self) -> Vec<Vec<u8>> {
        let mut samples = Vec::new();
        visit(&self.0, |sample| samples.push(sample.to_vec())).expect("the frame has been checked");
        samples
    }
}

/// `None` if the frame is malformed or holds too much.
fn visit(frame: &[u8], mut each: impl FnMut(&[u8])) -> Option<()> {
    let len = zstd_safe::get_frame_content_size(frame).ok()?.filter(|len| *len <= MAX_LEN as u64)?;
    let mut fields = Vec::with_capacity(len as usize);
    zstd_safe::decompress(&mut fields, frame).ok()?;
    let mut rest = fields.as_slice();
    while !rest.is_empty() {
        let (sample, after) = split_field(rest)?;
        each(sample);
        rest = after;
    }
    Some(())
}
