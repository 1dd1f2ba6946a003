//! The latest input, which new data may refer to.

use std::cell::RefCell;

use super::matcher::{Effort, Match, PADDING, Tables, WINDOW};
use crate::buffer::{Buffer, CHUNK};

/// Room after the window for small messages, so that it moves once in many.
const SLACK: usize = (4 << 10) - PADDING.len();

/// A message this long probes so many places that it pays to fetch them all first.
const WORTH_PREFETCHING: usize = 256;

/// The history that a quiet stream keeps: enough for a few messages to model the next on.
const RESTING_WINDOW: usize = 4 << 10;

thread_local! {
    /// For messages that arrive whole and stand alone.
    static LENT_TABLES: RefCell<Box<Tables>> = RefCell::new(Tables::new());
}

pub struct Window {
    effort: Effort,
    bytes: Vec<u8>,
    /// Present while they index `bytes`.
    tables: Option<Box<Tables>>,
}

impl Window {
    pub fn new(effort: Effort) -> Self {
        Self { effort, bytes: Vec::new(), tables: None }
    }

    /// Finds the matches in one of [`parts`], without searching where `known` ones lie. With
    /// `is_last`, nothing later will refer to it.
    pub fn find(&mut self, data: &[u8], is_last: bool, known: &[Match], matches: &mut Vec<Match>) {
        if is_last && self.bytes.is_empty() {
            return with_padded(&[], data, |data| {
                LENT_TABLES.with_borrow_mut(|tables| tables.find_alone(data, self.effort, known, matches))
            });
        }
        let tables = self.tables.get_or_insert_with(|| {
            self.bytes.reserve_exact(WINDOW + SLACK + PADDING.len() - self.bytes.len());
            let mut tables = Tables::new();
            with_padded(&self.bytes, &[], |bytes| tables.find(bytes, 0, self.effort, &[], matches));
            tables
        });
        if data.len() <= SLACK {
            if data.len() >= WORTH_PREFETCHING {
                tables.prefetch(&self.bytes);
            }
            if self.bytes.len() + data.len() > WINDOW + SLACK {
                self.bytes.drain(..self.bytes.len() - WINDOW);
            }
            let start = self.bytes.len();
            self.bytes.extend_from_slice(data);
            self.bytes.extend_from_slice(&PADDING);
            tables.find(&self.bytes, start, self.effort, known, matches);
            return self.bytes.truncate(start + data.len());
        }
        with_padded(&self.bytes, data, |all| tables.find(all, self.bytes.len(), self.effort, known, matches));
        let kept = &data[data.len().saturating_sub(WINDOW)..];
        self.bytes.drain(..(self.bytes.len() + kept.len()).saturating_sub(WINDOW));
        self.bytes.extend_from_slice(kept);
    }

    pub fn forget(&mut self) {
        (self.bytes, self.tables) = (Vec::new(), None);
    }

    pub fn rest(&mut self) {
        self.bytes = self.bytes[self.bytes.len().saturating_sub(RESTING_WINDOW)..].to_vec();
        self.tables = None;
    }
}

/// A chunk at most each, and even, since a small last block would pay for codes of its own.
pub fn parts(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    data.chunks(if data.len() <= CHUNK { CHUNK } else { data.len().div_ceil(data.len().div_ceil(CHUNK)) })
}

/// Lends `search` a copy of `history` and `data` in the form that the matcher takes.
fn with_padded(history: &[u8], data: &[u8], search: impl FnOnce(&[u8])) {
    let mut joined = Buffer::default();
    [history, data, &PADDING].into_iter().for_each(|part| joined.extend(part));
    search(&joined);
    joined.clear();
}
