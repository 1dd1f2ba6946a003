//! Where each name was last sent. A name is found whole or not at all, and what is kept depends
//! only on names and their positions, so the table can tell nothing about a value.

use std::mem;

use super::matcher::WINDOW;

const MOST_SLOTS: usize = 512;
const MOST_NAMES: usize = MOST_SLOTS / 4 * 3;
const MOST_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Names {
    /// Open addressing, over a power of two.
    slots: Vec<Slot>,
    bytes: Vec<u8>,
    count: usize,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    /// In the stream.
    position: u64,
    hash: u32,
    /// In `bytes`.
    at: u16,
    /// 0 in an empty slot.
    len: u16,
}

impl Names {
    /// Notes `name` at `position`, and gives the distance to its last use, if that is in reach.
    /// It must be as long as a match can be.
    #[inline]
    pub fn visit(&mut self, name: &[u8], position: u64) -> Option<u16> {
        let hash = hash(name);
        let mask = self.slots.len().wrapping_sub(1);
        let mut index = hash as usize & mask;
        while let Some(slot) = self.slots.get_mut(index).filter(|slot| slot.len > 0) {
            if slot.hash == hash && slot.name(&self.bytes) == name {
                let distance = position - mem::replace(&mut slot.position, position);
                return (distance <= WINDOW as u64).then_some(distance as u16);
            }
            index = (index + 1) & mask;
        }
        if self.count >= self.slots.len() / 4 * 3 || self.bytes.len() + name.len() > MOST_BYTES {
            self.make_room(position);
        }
        self.insert(name, hash, position);
        None
    }

    fn insert(&mut self, name: &[u8], hash: u32, position: u64) {
        let mask = self.slots.len() - 1;
        let mut index = hash as usize & mask;
        while self.slots[index].len > 0 {
            index = (index + 1) & mask;
        }
        self.slots[index] = Slot { position, hash, at: self.bytes.len() as u16, len: name.len() as u16 };
        self.bytes.extend_from_slice(name);
        self.count += 1;
    }

    /// Keeps the latest names that are in reach, with room for half as many again.
    #[cold]
    fn make_room(&mut self, position: u64) {
        let Self { mut slots, bytes, .. } = mem::take(self);
        slots.retain(|slot| slot.len > 0 && position - slot.position <= WINDOW as u64);
        slots.sort_unstable_by_key(|slot| position - slot.position);
        slots.truncate(MOST_NAMES / 3 * 2);
        self.slots = vec![Slot::default(); (2 * slots.len()).next_power_of_two().max(16)];
        for slot in slots {
            if self.bytes.len() < MOST_BYTES / 3 * 2 {
                self.insert(slot.name(&bytes), slot.hash, slot.position);
            }
        }
    }
}

impl Slot {
    fn name<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[usize::from(self.at)..][..usize::from(self.len)]
    }
}

#[inline]
fn hash(name: &[u8]) -> u32 {
    let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b1_85eb_ca87);
    let last = match name.last_chunk() {
        Some(last) => u64::from_le_bytes(*last),
        None => name.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    };
    let words = name.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    (words.fold(mix(name.len() as u64, last), mix) >> 40) as u32
}
