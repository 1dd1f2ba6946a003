//! Data whose compressed size must not depend on what others sent.

use std::ops::Range;

use super::End;

/// A message, or a part of one.
#[derive(Clone, Copy, Debug)]
pub struct Unit<'a> {
    pub data: &'a [u8],
    /// The protocol's fixed words and the topic: within `data`, in order, and not overlapping.
    /// The encoder finds JSON keys by itself.
    pub names: &'a [Range<usize>],
    pub kind: Kind,
    /// The next unit is more of the same message, and may refer to this one.
    pub is_continued: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Message,
    /// A message with credentials. It has no names, not even JSON keys.
    Login,
    /// Bytes that may be from several messages.
    Unframed,
}

impl<'a> Unit<'a> {
    /// With none of a protocol's names, and no more to come.
    pub fn new(data: &'a [u8], kind: Kind) -> Self {
        Self { data, names: &[], kind, is_continued: false }
    }

    /// For an encoder that keeps messages apart by forgetting.
    pub(super) fn end(&self) -> End {
        if self.is_continued { End::More } else { End::Forget }
    }
}
