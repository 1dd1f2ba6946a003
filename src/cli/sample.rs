//! A file of sample messages: lines, a JSON array or length-prefixed, compressed or not.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::Encoding;

use super::unpack::{foreign_extension, unpack};
use crate::buffer::Buffer;
use crate::codec::{Codec, Medium, Settings};
use crate::fleet::capture;
use crate::json;
use crate::pipeline::Appearance;

/// Enough to show that a file which only begins like a compressed one is not.
const PROBE: u64 = 4096;

#[derive(clap::Args)]
pub struct Format {
    /// Each message of the sample follows its length, in 4 bytes, big-endian
    #[arg(long)]
    pub length_prefixed: bool,
}

impl Format {
    /// The first messages. Unless they are length-prefixed, each ends in one line feed.
    pub fn read(&self, path: &Path, max_bytes: usize, max_messages: usize) -> Result<Vec<Vec<u8>>> {
        let bytes = contents(path, max_bytes)?;
        let is_cut = bytes.len() == max_bytes;
        if let Some(captured) = bytes.strip_prefix(capture::FILE_MARKER) {
            prefixed(path, captured, is_cut, max_messages)
        } else if self.length_prefixed {
            prefixed(path, &bytes, is_cut, max_messages)
        } else {
            lines(path, bytes, is_cut, max_messages)
        }
    }

    /// A message as an application would publish it.
    pub fn payload<'a>(&self, message: &'a [u8]) -> &'a [u8] {
        message.strip_suffix(b"\n").filter(|_| !self.length_prefixed).unwrap_or(message)
    }
}

fn prefixed(path: &Path, bytes: &[u8], is_cut: bool, max_messages: usize) -> Result<Vec<Vec<u8>>> {
    let (mut messages, mut rest) = (Vec::new(), bytes);
    while messages.len() < max_messages && !rest.is_empty() {
        let split = (rest.split_first_chunk())
            .and_then(|(len, rest)| rest.split_at_checked(u32::from_be_bytes(*len) as usize));
        let Some((message, after)) = split else {
            ensure!(
                is_cut && !messages.is_empty(),
                "the message at byte {} of {path:?} is cut short or too long: \
                 each should follow its length, in 4 bytes, big-endian",
                bytes.len() - rest.len()
            );
            break;
        };
        messages.extend((!message.is_empty()).then(|| message.to_vec()));
        rest = after;
    }
    ensure!(!messages.is_empty(), "{path:?} has no messages");
    Ok(messages)
}

/// They need not be text.
fn lines(path: &Path, mut bytes: Vec<u8>, is_cut: bool, max_messages: usize) -> Result<Vec<Vec<u8>>> {
    if let Some((encoding, _)) = Encoding::for_bom(&bytes) {
        bytes = encoding.decode(&bytes).0.into_owned().into_bytes();
    }
    if let Some(lines) = json_as_lines(without_notes(&bytes), path)? {
        bytes = lines;
    } else if is_cut && let Some(last) = memchr::memrchr(b'\n', &bytes) {
        bytes.truncate(last);
    }
    let line_end = if bytes.trim_ascii_end().contains(&b'\n') { b'\n' } else { b'\r' };
    let lines =
        bytes.split(|&byte| byte == line_end).map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty());
    let messages: Vec<_> = lines.take(max_messages).map(|line| [line, b"\n"].concat()).collect();
    ensure!(!messages.is_empty(), "{path:?} has no messages: it should have one a line, or be a JSON array");
    Ok(messages)
}

/// Up to `limit` bytes, after any decompression.
fn contents(path: &Path, limit: usize) -> Result<Vec<u8>> {
    if let Some(format) = foreign_extension(path) {
        bail!("no codec goes by .{format}: unpack {path:?} first");
    }
    let unreadable = || format!("cannot read {path:?}");
    let (file, mut start, mut bytes) = (File::open(path).with_context(unreadable)?, Vec::new(), Vec::new());
    (&file).take(PROBE).read_to_end(&mut start).with_context(unreadable)?;
    let input = start.chain(file);
    if let Some(codec) = codec_of(path, &start) {
        unpack(input, &format!("{path:?}"), &Settings::new(codec, Medium::File), |plain| {
            bytes.extend_from_slice(&plain[..plain.len().min(limit - bytes.len())]);
            Ok(bytes.len() < limit)
        })?;
    } else {
        input.take(limit as u64).read_to_end(&mut bytes).with_context(unreadable)?;
    }
    Ok(bytes)
}

fn codec_of(path: &Path, start: &[u8]) -> Option<Codec> {
    let decodes = |codec| {
        Settings::new(codec, Medium::File).decoder().decode(&mut &*start, &mut Buffer::default()).is_ok()
    };
    match Appearance::of(&start[..start.len().min(Appearance::SAMPLE)]) {
        // A browser unpacks what it downloads, and may keep the name.
        Some(Appearance::PlainText) => None,
        // Messages can begin with these formats' two bytes by chance.
        Some(Appearance::Compressed(codec @ (Codec::Zlib | Codec::Blosc))) if !decodes(codec) => {
            Codec::from_extension(path)
        }
        _ => Codec::from_magic(start).or(Codec::from_extension(path)),
    }
}

/// Without the comments or Markdown fence that JSON is often saved with.
fn without_notes(mut text: &[u8]) -> &[u8] {
    while let [b'#', ..] | [b'/', b'/', ..] | [b'`', b'`', b'`', ..] = text.trim_ascii_start() {
        text = text.trim_ascii_start().splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default();
    }
    text.trim_ascii_end().strip_suffix(b"```").unwrap_or(text).trim_ascii()
}

/// `None` unless `text` is one JSON array, or pretty-printed values.
fn json_as_lines(text: &[u8], path: &Path) -> Result<Option<Vec<u8>>> {
    let [opener @ (b'[' | b'{'), inside @ ..] = text else { return Ok(None) };
    let first_line = text.split(|byte| b"\r\n".contains(byte)).next().unwrap_or(text);
    let is_pretty = first_line.trim_ascii_end().len() == 1;
    let is_one_value = match json::closed_len(text) {
        Some(len) => len == text.len(),
        // It has been cut short, unless it is only a first line with a stray bracket.
        None => {
            is_pretty || first_line == text || *opener == b'[' && first_line.trim_ascii_end().ends_with(b",")
        }
    };
    if is_one_value && *opener == b'{' {
        bail!(
            "{path:?} is one JSON object, but should have one message a line, or be an array: \
             take the messages out of it, as with jq -c '.items[]'"
        );
    }
    Ok(if is_one_value { Some(json::to_lines(inside)) } else { is_pretty.then(|| json::to_lines(text)) })
}
