//! A byte queue that owns memory only while it holds data.

use std::cell::RefCell;
use std::ops::Deref;

/// How much is read, decoded or encoded in one step: enough to amortise a system call, and
/// little enough to stay in the L2 cache and to keep other connections' waits short.
pub const CHUNK: usize = 128 << 10;

/// A chunk, and room for what a codec adds to one that doesn't shrink.
const STORAGE: usize = CHUNK + CHUNK / 2;

/// So few bytes that copying them costs less than keeping a chunk's storage for them.
const FEW: usize = CHUNK / 4;

/// A step borrows four buffers at most; the rest absorb writes that block briefly.
const SPARES_PER_THREAD: usize = 12;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Storage is borrowed from the thread at the first write, and goes back when the last byte is
/// consumed. It stays initialised, so that codecs and sockets can fill it without `unsafe`.
#[derive(Default)]
pub struct Buffer {
    storage: Vec<u8>,
    start: usize,
    end: usize,
}

impl Buffer {
    /// Room for `len` more bytes. Call [`Self::commit`] with the number written.
    pub fn spare(&mut self, len: usize) -> &mut [u8] {
        if self.storage.len() - self.end < len {
            self.make_room(len);
        }
        &mut self.storage[self.end..self.end + len]
    }

    pub fn commit(&mut self, written: usize) {
        self.end += written;
        self.release_if_empty();
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.spare(bytes.len()).copy_from_slice(bytes);
            self.end += bytes.len();
        }
    }

    /// Moves all of `other` to the end, with no copy if this is empty.
    pub fn append(&mut self, other: &mut Self) {
        if self.is_empty() {
            std::mem::swap(self, other);
        } else {
            self.extend(other);
        }
        other.clear();
    }

    /// Drops `len` bytes from the front.
    pub fn consume(&mut self, len: usize) {
        self.start += len;
        self.release_if_empty();
    }

    /// Keeps the first `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        self.end = self.end.min(self.start + len);
        self.release_if_empty();
    }

    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// For a wait: moves a few bytes to storage of their own size, and gives back the thread's.
    pub fn shrink(&mut self) {
        if self.storage.len() >= STORAGE && self.len() <= FEW {
            self.move_to(vec![0; self.len()]);
        }
    }

    fn make_room(&mut self, len: usize) {
        let needed = self.len() + len;
        if self.storage.len() < STORAGE && (self.is_empty() || needed > FEW) {
            self.move_to(SPARES.with_borrow_mut(Vec::pop).unwrap_or_else(|| vec![0; STORAGE]));
        } else if self.start > 0 {
            self.storage.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.len());
        }
        if self.storage.len() < needed {
            self.storage.resize(needed, 0);
        }
    }

    fn release_if_empty(&mut self) {
        if self.start == self.end && !self.storage.is_empty() {
            self.move_to(Vec::new());
        }
    }

    fn move_to(&mut self, mut storage: Vec<u8>) {
        storage[..self.len()].copy_from_slice(self);
        (self.start, self.end) = (0, self.len());
        let old = std::mem::replace(&mut self.storage, storage);
        SPARES.with_borrow_mut(|spares| {
            if spares.len() < SPARES_PER_THREAD && (STORAGE..=4 * CHUNK).contains(&old.len()) {
                spares.push(old);
            }
        });
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..self.end]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_order_while_it_compacts_and_grows_then_owns_nothing() {
        let data: Vec<u8> = (0..3 * STORAGE).map(|i| (i % 251) as u8).collect();
        let mut buffer = Buffer::default();
        buffer.extend(&data[..STORAGE]);
        buffer.consume(1000);
        buffer.extend(&data[STORAGE..]);
        assert!(buffer[..] == data[1000..]);
        buffer.consume(buffer.len());
        assert_eq!(buffer.storage.capacity(), 0);
    }

    #[test]
    fn a_few_bytes_wait_in_little_memory_and_can_grow_again() {
        let mut buffer = Buffer::default();
        buffer.extend(b"_one");
        buffer.consume(1);
        buffer.shrink();
        buffer.extend(b"two");
        assert!(buffer[..] == *b"onetwo" && buffer.storage.capacity() < 64);
        buffer.extend(&[7; STORAGE]);
        assert!(buffer.starts_with(b"onetwo\x07") && buffer.len() == STORAGE + 6);
    }
}
