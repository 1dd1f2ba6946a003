//! Writing symbols as the smallest of deflate's three kinds of block (RFC 1951, 3.2).

use std::cell::RefCell;

use super::bits::BitWriter;
use super::huffman::{self, Code};
use super::matcher::Match;
use super::symbols::{self, Codebook, Counts, DISTANCES, LITERALS_AND_LENGTHS, Symbol};

const MAX_STORED: usize = 65_535;

// The first three bits of a block that is not the last.
const STORED: u32 = 0b000;
const FIXED: u32 = 0b010;
const DYNAMIC: u32 = 0b100;

/// With no more symbols than this, codes of their own save less than it takes to describe them.
pub const FEW_SYMBOLS: usize = 160;

/// Stored data is so much quicker at both ends that it may be larger by one part in this many.
const NEAR_TIE: usize = 128;

static FIXED_CODES: Codebook = Codebook::new(FIXED_LITERALS, FIXED_DISTANCES);
const FIXED_DISTANCES: [u8; DISTANCES] = [5; _];
const FIXED_LITERALS: [u8; LITERALS_AND_LENGTHS] = {
    let (mut lengths, mut symbol) = ([8; LITERALS_AND_LENGTHS], 144);
    while symbol < 280 {
        lengths[symbol] = if symbol < 256 { 9 } else { 7 };
        symbol += 1;
    }
    lengths
};

thread_local! {
    static SYMBOLS: RefCell<Vec<Symbol>> = const { RefCell::new(Vec::new()) };
}

/// The most that [`write`] and a flush can need for `len` bytes, before it knows which kind wins.
pub fn bound(len: usize) -> usize {
    len + 5 * (len / MAX_STORED) + 256
}

/// `matches` are in order, and start at offsets in `data`.
pub fn write(data: &[u8], matches: &[Match], out: &mut BitWriter) {
    if is_plainly_noise(data, matches) {
        return write_stored(data, out);
    }
    with_symbols(data, matches, |symbols| Block::smallest(data, symbols).write(data, symbols, out));
}

/// Lends `write` the symbols of a whole block.
pub fn with_symbols(data: &[u8], matches: &[Match], write: impl FnOnce(&[Symbol])) {
    let count = data.len() - matched(matches) + 2 * matches.len();
    SYMBOLS.with_borrow_mut(|room| write(symbols::list(data, matches, count, room)));
}

fn matched(matches: &[Match]) -> usize {
    matches.iter().map(|found| usize::from(found.len)).sum()
}

/// Whether no code would shrink these bytes, judged by a quarter of them.
pub fn is_plainly_noise(data: &[u8], matches: &[Match]) -> bool {
    // A small sample always looks uneven.
    if data.len() < 8 << 10 || matched(matches) >= data.len() / NEAR_TIE {
        return false;
    }
    let mut counts = [0; 256];
    // A prime, so as not to keep step with records of a fixed size.
    for stretch in data.as_chunks::<251>().0 {
        stretch[..64].iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    }
    is_stored_best(huffman::cost(&counts, &[8; 256]), huffman::cost(&counts, &huffman::lengths(&counts, 15)))
}

fn is_stored_best(stored_cost: usize, coded_cost: usize) -> bool {
    stored_cost - stored_cost / NEAR_TIE <= coded_cost
}

/// A way to write some data as a block of its own.
pub struct Block {
    /// In bits.
    pub cost: usize,
    codes: Codes,
}

#[expect(clippy::large_enum_variant, reason = "it lives briefly, on the stack")]
enum Codes {
    Stored,
    Fixed,
    Own(Header, [u8; LITERALS_AND_LENGTHS], [u8; DISTANCES]),
}

impl Block {
    pub fn stored(data: &[u8]) -> Self {
        Self { cost: 8 * (data.len() + 5), codes: Codes::Stored }
    }

    /// The smaller of the two kinds that build no codes.
    pub fn plain(data: &[u8], symbols: &[Symbol]) -> Self {
        let (stored, cost) = (Self::stored(data), 3 + FIXED_CODES.cost(symbols));
        if cost > stored.cost { stored } else { Self { cost, codes: Codes::Fixed } }
    }

    pub fn smallest(data: &[u8], symbols: &[Symbol]) -> Self {
        if symbols.len() <= FEW_SYMBOLS {
            return Self::plain(data, symbols);
        }
        let (stored, counts) = (Self::stored(data), Counts::of(symbols));
        let (literals, distances) =
            (huffman::lengths(&counts.literals, 15), huffman::lengths(&counts.distances, 15));
        let header = Header::new(&literals, &distances);
        let dynamic_cost = header.cost() + counts.cost(&literals, &distances);
        let fixed_cost = counts.cost(&FIXED_LITERALS, &FIXED_DISTANCES);
        if is_stored_best(stored.cost, dynamic_cost.min(fixed_cost)) {
            stored
        } else if fixed_cost <= dynamic_cost {
            Self { cost: 3 + fixed_cost, codes: Codes::Fixed }
        } else {
            Self { cost: 3 + dynamic_cost, codes: Codes::Own(header, literals, distances) }
        }
    }

    pub fn write(self, data: &[u8], symbols: &[Symbol], out: &mut BitWriter) {
        match self.codes {
            Codes::Stored => write_stored(data, out),
            Codes::Fixed => {
                out.put(FIXED, 3);
                FIXED_CODES.write(symbols, out);
            }
            Codes::Own(header, literals, distances) => {
                header.write(out);
                Codebook::new(literals, distances).write(symbols, out);
            }
        }
    }
}

/// An empty stored block, which ends on a byte boundary in `00 00 ff ff`.
pub fn write_sync_flush(out: &mut BitWriter) {
    write_stored_header(0, out);
}

fn write_stored(data: &[u8], out: &mut BitWriter) {
    for part in data.chunks(MAX_STORED) {
        write_stored_header(part.len() as u16, out);
        out.put_bytes(part);
    }
}

fn write_stored_header(len: u16, out: &mut BitWriter) {
    out.put(STORED, 3);
    out.put_bytes([len, !len].map(u16::to_le_bytes).as_flattened());
}

/// The description of a dynamic block's codes: their lengths, run-length and Huffman coded.
pub struct Header {
    literals: usize,
    distances: usize,
    runs: Vec<Run>,
    lengths: [u8; 19],
}

/// A code length or a repeat, and the extra bits that say how many times.
struct Run {
    index: u8,
    extra: u8,
    extra_bits: u8,
}

impl Header {
    const ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];

    pub fn new(literals: &[u8], distances: &[u8]) -> Self {
        let [literals, distances] = [literals, distances].map(|lengths| {
            &lengths[..lengths.iter().rposition(|length| *length > 0).map_or(1, |last| last + 1)]
        });
        let (mut runs, mut counts) = (Vec::with_capacity(literals.len() + distances.len()), [0; 19]);
        for run in literals.chunk_by(u8::eq).chain(distances.chunk_by(u8::eq)) {
            let mut left = run.len();
            while left > 0 {
                let (index, least, most, extra_bits) = match (run[0], left) {
                    (0, 11..) => (18, 11, 138, 7),
                    (0, 3..) => (17, 3, 10, 3),
                    (_, 3..) if left < run.len() => (16, 3, 6, 2),
                    (length, _) => (length, 1, 1, 0),
                };
                runs.push(Run { index, extra: (left.min(most) - least) as u8, extra_bits });
                counts[usize::from(index)] += 1;
                left -= left.min(most);
            }
        }
        Self {
            literals: literals.len(),
            distances: distances.len(),
            runs,
            lengths: huffman::lengths(&counts, 7),
        }
    }

    fn listed(&self) -> usize {
        Self::ORDER.iter().rposition(|&symbol| self.lengths[symbol] > 0).map_or(4, |last| (last + 1).max(4))
    }

    pub fn cost(&self) -> usize {
        14 + 3 * self.listed()
            + self
                .runs
                .iter()
                .map(|run| usize::from(self.lengths[usize::from(run.index)] + run.extra_bits))
                .sum::<usize>()
    }

    pub fn write(&self, out: &mut BitWriter) {
        out.put(DYNAMIC, 3);
        out.put(self.literals as u32 - 257, 5);
        out.put(self.distances as u32 - 1, 5);
        out.put(self.listed() as u32 - 4, 4);
        Self::ORDER[..self.listed()].iter().for_each(|&symbol| out.put(self.lengths[symbol].into(), 3));
        let code = Code::from_lengths(self.lengths);
        for run in &self.runs {
            out.add(code.bits[usize::from(run.index)].into(), code.lengths[usize::from(run.index)].into());
            out.put(run.extra.into(), run.extra_bits.into());
        }
    }
}
