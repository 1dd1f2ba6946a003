//! Finding the keys of JSON objects, wherever they lie.
//!
//! Each is recognised by the bytes around it alone. So no value can sway what is found elsewhere,
//! and the JSON may be cut anywhere, or sit inside a binary envelope.

use std::ops::Range;

const LONGEST_KEY: usize = 64;

/// The most brackets or white space in a row that are taken with a key.
const LONGEST_RUN: usize = 32;

/// Gives `found` each key with the punctuation around it, as in `"]],"time":"`. They come in order
/// and don't overlap. In valid JSON they hold no byte of a value.
pub fn find_keys(text: &[u8], mut found: impl FnMut(Range<usize>)) {
    let mut floor = 0;
    for colon in memchr::memchr_iter(b':', text) {
        if let Some(before) = text.get(floor..colon).and_then(|before| before.strip_suffix(b"\""))
            && let Some(before) = strip_key(before).and_then(strip_opening)
        {
            let start = floor + before.len();
            floor = colon + 1 + closing_len(&text[colon + 1..]);
            found(start..floor);
        }
    }
}

/// What comes before the key that `text` ends in, and its opening quote.
fn strip_key(text: &[u8]) -> Option<&[u8]> {
    let len =
        text.iter().rev().take(LONGEST_KEY + 1).position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    match &text[text.len() - len - 1..] {
        // This quote closes a string, and the one that looked like a key's end opens the next.
        [_, b',' | b':' | b']' | b'}' | b' ', ..] => None,
        [b'"', ..] => Some(&text[..text.len() - len - 1]),
        _ => None,
    }
}

/// What comes before the punctuation that leads up to a key.
fn strip_opening(text: &[u8]) -> Option<&[u8]> {
    let text = match strip_run(text, is_space) {
        [before @ .., b','] => before,
        [before @ .., b'{'] => match strip_run(before, is_space) {
            // After another object: in a list, or on the line before.
            [list @ .., b','] if list.ends_with(b"}") => list,
            line @ [.., b'}'] if before.ends_with(b"\n") => line,
            // It may be the first byte of the JSON, and what comes before is then not punctuation.
            _ => return Some(before),
        },
        _ => return None,
    };
    let text = strip_run(text, |byte| matches!(byte, b']' | b'}') || is_space(byte));
    Some(text.strip_suffix(b"\"").unwrap_or(text))
}

/// The length of the punctuation between a key's colon and its value.
fn closing_len(text: &[u8]) -> usize {
    let len = text.iter().take(LONGEST_RUN).take_while(|byte| matches!(byte, b' ' | b'[')).count();
    len + usize::from(text.get(len) == Some(&b'"'))
}

fn strip_run(text: &[u8], is_in_run: impl Fn(u8) -> bool) -> &[u8] {
    &text[..text.len() - text.iter().rev().take(LONGEST_RUN).take_while(|byte| is_in_run(**byte)).count()]
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}
