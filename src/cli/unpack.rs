//! Reading a compressed file a chunk at a time, and naming the remedy when that fails.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use crate::buffer::{Buffer, CHUNK};
use crate::codec::{Codec, Error, MAX_WINDOW_LOG, Position, Settings};
use crate::pipeline::Appearance;

/// Extensions of formats that we lack.
const FOREIGN_EXTENSIONS: [&str; 6] = ["7z", "br", "lzma", "lzo", "xz", "zip"];

pub fn foreign_extension(path: &Path) -> Option<&'static str> {
    let extension = path.extension()?;
    FOREIGN_EXTENSIONS.into_iter().find(|name| extension.eq_ignore_ascii_case(name))
}

/// Gives `deliver` all that can be decoded, for as long as it answers that it wants more.
pub fn unpack(
    mut input: impl Read,
    name: &str,
    settings: &Settings,
    mut deliver: impl FnMut(&[u8]) -> Result<bool>,
) -> Result<()> {
    let (codec, mut decoder) = (settings.codec, settings.decoder());
    let (mut compressed, mut plain, mut start) = (vec![0; CHUNK], Buffer::default(), Vec::new());
    let failure =
        |cause: &dyn Display, remedy: String| anyhow!("cannot decompress {name} as {codec}: {cause}{remedy}");
    while let len @ 1.. = input.read(&mut compressed).with_context(|| format!("cannot read {name}"))? {
        let mut unread = &compressed[..len];
        start.extend(unread.iter().take(Appearance::SAMPLE - start.len()));
        loop {
            let result = decoder.decode(&mut unread, &mut plain);
            let has_more = plain.len() >= CHUNK;
            if !deliver(&plain)? {
                return Ok(());
            }
            plain.clear();
            result.map_err(|error| {
                failure(&error, larger_window(codec, &error).unwrap_or_else(|| other_format(codec, &start)))
            })?;
            if !has_more && unread.is_empty() {
                break;
            }
        }
    }
    let cause = match decoder.position() {
        _ if start.is_empty() && codec.has_trailer() => "the input is empty",
        Position::MidBlock => "the input is truncated: it ends inside a block",
        Position::FlushPoint if codec.has_trailer() => "the input is truncated: its trailer is missing",
        _ => return Ok(()),
    };
    Err(failure(&cause, other_format(codec, &start)))
}

fn larger_window(codec: Codec, error: &Error) -> Option<String> {
    let (Codec::Zstd, Error::TooLarge { size, .. }) = (codec, error) else { return None };
    let log = size.checked_next_power_of_two()?.ilog2();
    (log <= MAX_WINDOW_LOG)
        .then(|| format!("; to allow that much memory, use `zipwire decompress --long={log}`"))
}

fn other_format(codec: Codec, start: &[u8]) -> String {
    match Appearance::of(start) {
        Some(Appearance::Compressed(other)) if other == codec => String::new(),
        Some(Appearance::Compressed(other)) => format!("; it looks like {other}: use --codec {other}"),
        Some(other) => format!("; it looks like {other}"),
        None if codec == Codec::Zlib && !start.is_empty() => {
            "; if it is raw deflate, use --codec deflate".into()
        }
        None => String::new(),
    }
}
