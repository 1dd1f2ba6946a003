//! Files named for snappy or lz4 come in several layouts, which their first bytes tell apart.

use super::blocks::Format;
use super::{Error, Position, Settings, hadoop, lz4, snappy, xerial};
use crate::buffer::Buffer;

/// Enough to tell any two layouts apart, and no more than any block has.
const MAGIC_LEN: usize = 4;

/// Whether a file that begins with these bytes may be in a layout.
type Opens = fn(&[u8]) -> bool;

pub struct Layouts {
    /// Those with a magic number. None are left once a block has been decoded.
    candidates: Vec<(Opens, Box<dyn Format>)>,
    otherwise: Box<dyn Format>,
}

impl Layouts {
    pub fn snappy(settings: &Settings) -> Self {
        Self {
            candidates: vec![
                (snappy::opens, Box::new(snappy::Chunks::new(settings))),
                (xerial::opens, Box::new(xerial::Blocks)),
            ],
            otherwise: Box::new(hadoop::Groups::new(snappy::decompress_block)),
        }
    }

    pub fn lz4(settings: &Settings) -> Self {
        Self {
            candidates: vec![(lz4::opens, Box::new(lz4::Frames::new(settings)))],
            otherwise: Box::new(hadoop::Groups::new(lz4::decompress_block)),
        }
    }

    fn candidate(&self, start: &[u8]) -> Option<usize> {
        self.candidates.iter().position(|(opens, _)| opens(start))
    }
}

impl Format for Layouts {
    fn measure(&self, start: &[u8]) -> Result<usize, Error> {
        if !self.candidates.is_empty() && start.len() < MAGIC_LEN {
            return Ok(MAGIC_LEN);
        }
        self.candidate(start).map_or(&self.otherwise, |index| &self.candidates[index].1).measure(start)
    }

    fn decode(&mut self, block: &[u8], out: &mut Buffer) -> Result<Position, Error> {
        if let Some(index) = self.candidate(block) {
            self.otherwise = self.candidates.swap_remove(index).1;
        }
        self.candidates.clear();
        self.otherwise.decode(block, out)
    }

    fn memory(&self) -> usize {
        self.otherwise.memory()
    }
}
