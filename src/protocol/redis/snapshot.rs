//! The snapshot that a replica is sent. It begins like a string, but has no line end.

use memchr::memmem;

use crate::protocol::partial_line::decimal;
use crate::protocol::take;

const MARK_LEN: usize = 40;

pub enum Snapshot {
    Sized {
        left: usize,
    },
    /// Sent as it is made, with a random mark before and after it.
    Marked {
        mark: Vec<u8>,
        tail: Vec<u8>,
    },
}

impl Snapshot {
    pub fn announced_by(line: &[u8]) -> Option<Self> {
        let rest = line.trim_ascii_end().strip_prefix(b"$")?;
        match rest.strip_prefix(b"EOF:") {
            Some(mark) => {
                (mark.len() == MARK_LEN).then(|| Self::Marked { mark: mark.into(), tail: Vec::new() })
            }
            None => Some(Self::Sized { left: decimal(rest)? }),
        }
    }

    /// Takes its bytes from `input`, and says whether those were the last.
    pub fn pass(&mut self, input: &mut &[u8]) -> bool {
        match self {
            Self::Sized { left } => {
                *left -= take(input, *left).len();
                *left == 0
            }
            Self::Marked { mark, tail } => {
                let seen = [tail, *input].concat();
                let end = memmem::find(&seen, mark).map(|at| at + MARK_LEN - tail.len());
                take(input, end.unwrap_or(input.len()));
                *tail = seen[seen.len().saturating_sub(MARK_LEN - 1)..].into();
                end.is_some()
            }
        }
    }
}
