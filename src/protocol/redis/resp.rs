//! The elements of RESP2 and RESP3.

use std::ops::Range;

use crate::protocol::Error;
use crate::protocol::partial_line::decimal;

/// After a string. Redis skips them unseen.
pub const LINE_END: usize = 2;

/// What the line that begins an element says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    /// The line is all of it.
    Simple,
    /// A string, or a part of a streamed one, of this length.
    String(usize),
    /// An array, set, map or push of this many further elements.
    Aggregate(usize),
    /// This many further elements, and then the one that they are about.
    Attributes(usize),
    BeginStream,
    EndStream,
}

impl Element {
    /// Takes a whole line.
    #[inline]
    pub fn parse(line: &[u8]) -> Result<Self, Error> {
        let Some((&kind, rest)) = line.split_first().filter(|(kind, _)| has_length(**kind)) else {
            return Ok(if line.starts_with(b".") { Self::EndStream } else { Self::Simple });
        };
        let number = rest.trim_ascii_end();
        Ok(match (kind, decimal(number)) {
            (b';', Some(0)) => Self::EndStream,
            (b'$' | b'!' | b'=' | b';', Some(len)) => Self::String(len),
            (b'%', Some(pairs)) => Self::Aggregate(pairs.saturating_mul(2)),
            (b'|', Some(pairs)) => Self::Attributes(pairs.saturating_mul(2)),
            (_, Some(count)) => Self::Aggregate(count),
            (_, None) if number == b"?" => Self::BeginStream,
            // A null.
            (_, None) if number.strip_prefix(b"-").and_then(decimal).is_some() => Self::Simple,
            (_, None) => return Err(Error::Malformed("bad Redis length: it is not a number")),
        })
    }
}

/// The kind, the number and what follows, if `input` begins with a whole line in the usual form.
#[inline]
pub fn split_usual(input: &[u8]) -> Option<(u8, usize, &[u8])> {
    let [kind, first @ b'0'..=b'9', ref rest @ ..] = *input else { return None };
    let (mut number, mut rest) = (usize::from(first - b'0'), rest);
    // So few digits can't overflow.
    for _ in 0..8 {
        match rest {
            [b'\r', b'\n', after @ ..] => return Some((kind, number, after)),
            [digit @ b'0'..=b'9', after @ ..] => {
                (number, rest) = (number * 10 + usize::from(digit - b'0'), after)
            }
            _ => break,
        }
    }
    None
}

/// Whether a line that begins so says something of what follows it.
pub fn has_length(kind: u8) -> bool {
    matches!(kind, b'$' | b'!' | b'=' | b';' | b'*' | b'~' | b'>' | b'%' | b'|')
}

/// An element's place in a message.
pub struct Placed {
    pub kind: u8,
    pub element: Element,
    pub whole: Range<usize>,
    /// A string's bytes.
    pub contents: Range<usize>,
}

impl Placed {
    /// A string's bytes, once all of it is in `start`.
    pub fn text<'a>(&self, start: &'a [u8]) -> Option<&'a [u8]> {
        (self.whole.end <= start.len()).then(|| &start[self.contents.clone()])
    }

    pub fn is_bulk(&self) -> bool {
        self.kind == b'$' && matches!(self.element, Element::String(_))
    }
}

/// Each element whose first line is in `start`, at any depth. The last may reach past `start`.
pub fn elements(start: &[u8]) -> impl Iterator<Item = Placed> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = start.get(at..)?;
        let line = &rest[..=rest.iter().position(|byte| *byte == b'\n')?];
        let (element, from, after) = (Element::parse(line).ok()?, at, at + line.len());
        let (len, closing) = if let Element::String(len) = element { (len, LINE_END) } else { (0, 0) };
        at = after.checked_add(len)?.checked_add(closing)?;
        Some(Placed { kind: line[0], element, whole: from..at, contents: after..after + len })
    })
}
