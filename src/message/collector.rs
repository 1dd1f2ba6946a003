//! Builds batches for a port's encoder under `history = "names"`. No byte is held back.

use super::batch::rebase_range;
use super::{HistoryEncoder, MessageBatch};
use crate::buffer::Buffer;
use crate::codec::{self, End, Kind};
use crate::protocol::{Ends, Framer, Layout, Piece};

/// Names are searched for until this many bytes of a message have passed.
const NAME_SEARCH_LEN: usize = 4 << 10;

/// What each part counts for, so that tiny messages also fill a batch.
const MIN_PART_COST: usize = 40;

#[derive(Default)]
pub(crate) struct Collector {
    batch: MessageBatch,
    /// Bytes of the current message so far, including those that have been encoded.
    message_len: usize,
    message_prefix: Vec<u8>,
    layout: Layout,
}

impl Collector {
    /// `piece` must be the latest that `framer` returned.
    pub(crate) fn push(&mut self, piece: &Piece, framer: &mut dyn Framer) {
        let kind = match piece.ends {
            Ends::Read => Kind::Unframed,
            _ if piece.is_login => Kind::Login,
            _ => Kind::Message,
        };
        let has_names =
            kind == Kind::Message && self.message_len < NAME_SEARCH_LEN && !piece.bytes.is_empty();
        if has_names {
            self.update_layout(piece, framer);
        }
        // A name that began before a flush is coded as a value.
        let part_start = self.message_len - self.batch.get_open_part_len();
        self.message_len = self.message_len.saturating_add(piece.bytes.len());
        let window = part_start..self.message_len;
        let names =
            has_names.then(|| self.layout.names.iter().filter_map(|name| rebase_range(name, &window)));
        self.batch.extend_open_part(&piece.bytes, kind, piece.ends == Ends::Nothing, names);
        if piece.ends != Ends::Nothing {
            (self.message_len, self.message_prefix) = (0, Vec::new());
        }
    }

    fn update_layout(&mut self, piece: &Piece, framer: &mut dyn Framer) {
        self.layout.clear();
        if self.message_len == 0 && (piece.ends != Ends::Nothing || piece.bytes.len() >= NAME_SEARCH_LEN) {
            return framer.describe(&piece.bytes, &mut self.layout);
        }
        self.message_prefix.extend_from_slice(&piece.bytes[..piece.bytes.len().min(Layout::REACH)]);
        framer.describe(&self.message_prefix, &mut self.layout);
    }

    /// About the memory in use, in bytes.
    pub(crate) fn get_size(&self) -> usize {
        self.batch.len().max(self.batch.count_parts() * MIN_PART_COST)
    }

    pub(crate) fn encode(
        &mut self,
        encoder: &mut HistoryEncoder,
        end: End,
        output: &mut Buffer,
    ) -> Result<(), codec::Error> {
        let result = encoder.encode_batch(&self.batch, end, output);
        self.batch.clear();
        result
    }

    pub(crate) fn shrink(&mut self) {
        self.batch.shrink();
    }
}
