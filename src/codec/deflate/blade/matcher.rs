//! Finding matches with three hash tables and no chains.
//!
//! The long hashes find the last record of the same shape in one probe. Matching is greedy, but
//! each match then grows backwards and swallows the matches that it covers, which gains more than
//! lazy matching does, and costs less.

use std::hint::select_unpredictable;
use std::mem;

use wide::u8x32;

pub const WINDOW: usize = 32 << 10;
pub const MAX_MATCH: usize = 258;
pub const MIN_MATCH: usize = 4;

/// The bytes that are compared at once.
const WIDE: usize = 64;

/// The zeros that must follow the data searched, so that its end is no special case for wide loads.
pub const PADDING: [u8; WIDE] = [0; _];

/// More new bytes than this get codes that make literals cheap, and the shortest matches don't pay.
const BULK: usize = 4 << 10;

const SLOT_BITS: u32 = 12;

#[derive(Clone, Copy)]
pub struct Match {
    /// From the start of the new data.
    pub start: u32,
    pub len: u16,
    pub distance: u16,
}

impl Match {
    pub fn end(&self) -> usize {
        self.start as usize + usize::from(self.len)
    }
}

#[derive(Clone, Copy)]
pub struct Effort {
    /// Inside a match, one position in this many is indexed.
    stride: usize,
    /// After 2^this bytes with no match, the search begins to skip.
    patience: u32,
}

impl Effort {
    pub const MOST: Self = Self { stride: 16, patience: 6 };

    pub fn at_level(level: i32) -> Option<Self> {
        let lower =
            [(64, 3), (48, 3), (32, 4), (24, 4), (16, 5)].map(|(stride, patience)| Self { stride, patience });
        lower.into_iter().chain([Self::MOST]).nth(level as usize - 1)
    }
}

/// Where each hash was last seen, as the low 16 bits of a position in the stream. An entry that
/// has wrapped around merely suggests a wrong place, since every match is checked.
pub struct Tables {
    slots: [[u16; 1 << SLOT_BITS]; 3],
    /// The position of the next new byte. It starts at 1, so that an empty slot is out of reach.
    position: u16,
    has_wrapped: bool,
}

impl Tables {
    pub fn new() -> Box<Self> {
        Box::new(Self { slots: [[0; _]; _], position: 1, has_wrapped: false })
    }

    /// Finds exactly what new tables would, so the result can't depend on earlier messages.
    /// Until positions wrap around, what those left behind is out of reach.
    pub fn find_alone(&mut self, data: &[u8], effort: Effort, known: &[Match], matches: &mut Vec<Match>) {
        if self.has_wrapped || usize::from(self.position) + data.len() > usize::from(u16::MAX) {
            self.slots.as_flattened_mut().fill(0);
            (self.position, self.has_wrapped) = (1, false);
        }
        self.find(data, 0, effort, known, matches);
    }

    /// Among thousands of streams, this one's state has left the cache. Touching each line in
    /// order is far quicker than missing them one by one.
    pub fn prefetch(&self, window: &[u8]) {
        let slots = self.slots.as_flattened().iter().step_by(32).fold(0, |all, slot| all ^ slot);
        std::hint::black_box((slots, window.iter().step_by(64).fold(0, |all, byte| all ^ byte)));
    }

    /// Finds the matches from `start` to the padding. The bytes before must be the ones last given.
    /// It begins none inside those that are `known`, though it may run into them.
    pub fn find(
        &mut self,
        data: &[u8],
        start: usize,
        effort: Effort,
        known: &[Match],
        matches: &mut Vec<Match>,
    ) {
        let (base, end) = (self.position.wrapping_sub(start as u16), data.len() - PADDING.len());
        let next = usize::from(self.position) + end - start;
        self.has_wrapped |= next > usize::from(u16::MAX);
        self.position = next as u16;
        let shortest = MIN_MATCH + usize::from(end - start > BULK);
        let mut index = |at: usize| self.index(hashes(data, at, shortest), base.wrapping_add(at as u16));
        matches.clear();
        let (mut at, mut matched_to) = (start, start);
        let (mut known, last) = (known.iter(), (end + 1).saturating_sub(MIN_MATCH));
        loop {
            let next = known.next();
            let stop = next.map_or(last, |next| start + next.start as usize);
            while at < stop {
                let Some(distance) = first_match(data, at, index(at)) else {
                    at += 1 + ((at - matched_to) >> effort.patience);
                    continue;
                };
                let len = common_prefix(data, at, distance, MAX_MATCH.min(end - at));
                matches.push(Match {
                    start: (at - start) as u32,
                    len: len as u16,
                    distance: distance as u16,
                });
                matched_to = at + len;
                at += 1;
                while at + 1 < matched_to {
                    index(at);
                    at += effort.stride;
                }
                index(matched_to - 1);
                at = matched_to;
            }
            let Some(next) = next else { break };
            if matched_to <= stop {
                // The next record of a list may repeat this name together with its value.
                index(stop);
            }
            matched_to = matched_to.max(start + next.end());
            at = matched_to;
        }
        grow_backwards(data, start, matches);
    }

    /// Records a position, and gives the distances to the ones that it replaces.
    #[inline(always)]
    fn index(&mut self, [long, middle, short]: [usize; 3], position: u16) -> [usize; 3] {
        let swap = |slot: &mut u16| usize::from(position.wrapping_sub(mem::replace(slot, position)));
        [swap(&mut self.slots[0][long]), swap(&mut self.slots[1][middle]), swap(&mut self.slots[2][short])]
    }
}

/// Of the 32 bytes at `at`, of the first 10, and of the first `shortest`.
// The hot paths spell their arrays out, because `array::map` is not reliably inlined.
#[inline(always)]
fn hashes(data: &[u8], at: usize, shortest: usize) -> [usize; 3] {
    const ODD: [u64; 2] = [0x9e37_79b1_85eb_ca87, 0xc2b2_ae3d_27d4_eb4f];
    let bytes: [u8; 32] = bytes_at(data, at);
    let word = |at: usize| u64::from_le_bytes(bytes_at(&bytes, at));
    let slot = |hash: u64| (hash >> (64 - SLOT_BITS)) as usize;
    // No multiplication waits for another, since the whole search waits for these.
    let head = word(0).wrapping_mul(ODD[0]);
    [
        slot(head ^ (word(8).rotate_left(13) ^ word(24)).wrapping_mul(ODD[1])),
        slot(head ^ word(2).wrapping_mul(ODD[1])),
        slot(word(0).wrapping_mul(ODD[0] << (64 - 8 * shortest))),
    ]
}

/// The distance of the first candidate that matches, which is as a rule the longest.
#[inline(always)]
fn first_match(data: &[u8], at: usize, distances: [usize; 3]) -> Option<usize> {
    let (ahead, reach) = (bytes_at::<MIN_MATCH>(data, at), at.min(WINDOW));
    // Which table hits is a coin toss, so choose without branching.
    let mut chosen = 0;
    for distance in distances.into_iter().rev() {
        let distance = select_unpredictable(distance <= reach, distance, 0);
        let is_match = bytes_at(data, at - distance) == ahead;
        chosen = select_unpredictable(is_match & (distance > 0), distance, chosen);
    }
    (chosen > 0).then_some(chosen)
}

/// Makes `all` of `matches`, and of what is worth having of `others` in the gaps between them.
pub fn fill_gaps(matches: &[Match], others: &[Match], all: &mut Vec<Match>) {
    all.clear();
    let (mut matches, mut matched_to) = (matches.iter().peekable(), 0);
    for other in others {
        while let Some(found) = matches.next_if(|found| found.start <= other.start) {
            all.push(*found);
            matched_to = found.end();
        }
        let from = matched_to.max(other.start as usize);
        let to = matches.peek().map_or(other.end(), |next| other.end().min(next.start as usize));
        if from + MIN_MATCH <= to {
            all.push(Match { start: from as u32, len: (to - from) as u16, ..*other });
        }
    }
    all.extend(matches);
}

/// From last to first, starts each match as early as it can, and cuts or drops those in its way.
fn grow_backwards(data: &[u8], start: usize, matches: &mut Vec<Match>) {
    let (mut first_kept, mut matched_from) = (matches.len(), data.len());
    for index in (0..matches.len()).rev() {
        let found = matches[index];
        let (at, distance) = (start + found.start as usize, usize::from(found.distance));
        let to = matched_from.min(start + found.end());
        let earliest = start.max(distance).max(to.saturating_sub(MAX_MATCH));
        let from = at - common_suffix(data, at, distance, at - earliest);
        // Written in any case and counted only if kept, which saves another coin toss.
        matches[first_kept - 1] =
            Match { start: (from - start) as u32, len: to.wrapping_sub(from) as u16, ..found };
        let is_kept = at + 3 <= to && from + MIN_MATCH <= to;
        first_kept -= usize::from(is_kept);
        matched_from = select_unpredictable(is_kept, from, matched_from);
    }
    matches.drain(..first_kept);
}

/// How many bytes from `at`, up to `most`, repeat those `distance` before them.
#[inline(always)]
fn common_prefix(data: &[u8], at: usize, distance: usize, most: usize) -> usize {
    let mut len = 0;
    while len < most {
        match differences(data, at + len, distance) {
            0 => len += WIDE,
            differences => return most.min(len + differences.trailing_zeros() as usize),
        }
    }
    most
}

/// The same, for the bytes before `at`.
#[inline(always)]
fn common_suffix(data: &[u8], at: usize, distance: usize, most: usize) -> usize {
    let mut len = 0;
    while at - distance >= len + WIDE {
        match differences(data, at - len - WIDE, distance) {
            0 if len + WIDE >= most => return most,
            0 => len += WIDE,
            differences => return most.min(len + differences.leading_zeros() as usize),
        }
    }
    len + (len + 1..most + 1).take_while(|back| data[at - back] == data[at - back - distance]).count()
}

/// A bit for each byte from `at` that differs from the one `distance` before it.
#[inline(always)]
fn differences(data: &[u8], at: usize, distance: usize) -> u64 {
    let (new, old) = (bytes_at::<WIDE>(data, at), bytes_at::<WIDE>(data, at - distance));
    let same = |at| {
        u8x32::from_array(bytes_at(&new, at)).simd_eq(u8x32::from_array(bytes_at(&old, at))).to_bitmask()
    };
    !(u64::from(same(0)) | u64::from(same(32)) << 32)
}

#[inline(always)]
fn bytes_at<const N: usize>(data: &[u8], at: usize) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.copy_from_slice(&data[at..at + N]);
    bytes
}
