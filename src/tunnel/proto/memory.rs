//! The memory budget that all tunnels of a process share.
//!
//! | Class | For | Granted while | Otherwise |
//! |---|---|---|---|
//! | Required | A tunnel's codec and buffers | It fits; see [`Priority`] | The tunnel is refused |
//! | Required | What the peer makes a tunnel store | It fits, or the priority is high | The tunnel fails |
//! | Optional | Larger windows, replay buffer and dedup index | Under half of the budget is optional | Streams are slower |

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;

use crate::metrics::lock;

/// Sizes that change with every record are rounded up to this, so that few changes take the lock.
pub(super) const RESERVATION_STEP: usize = 64 << 10;

/// Enough for 1 Gbit/s and 100 ms, at a compression ratio of 5.
const MAX_OPTIONAL_RESERVATION: usize = 256 << 20;

/// A limit in bytes, and how much of it is reserved.
pub struct MemoryBudget {
    limit: usize,
    usage: Mutex<Usage>,
    has_released: AtomicBool,
}

#[derive(Default)]
struct Usage {
    total: usize,
    optional: usize,
}

/// Keeps one certificate's many tunnels from using the memory that other sites need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Its certificate has few tunnels. It may use the whole budget, and never fails for memory.
    High,
    /// It is refused once three quarters of the budget are required.
    Low,
}

/// A reservation was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "no memory for {} more: tunnels have reserved {} of their budget of {}; raise `max_held`",
    ByteSize(*.requested as u64), ByteSize(*.reserved as u64), ByteSize(*.limit as u64)
)]
pub struct BudgetExceeded {
    requested: usize,
    reserved: usize,
    limit: usize,
}

/// Bytes of a [`MemoryBudget`], which return to it on drop.
pub struct MemoryReservation {
    budget: Arc<MemoryBudget>,
    /// `None` for optional memory.
    priority: Option<Priority>,
    size: usize,
}

impl MemoryBudget {
    /// `limit` is in bytes.
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, usage: Mutex::default(), has_released: false.into() })
    }

    /// Reserves the `size` that a new tunnel requires.
    pub fn reserve(
        self: &Arc<Self>,
        size: usize,
        priority: Priority,
    ) -> Result<MemoryReservation, BudgetExceeded> {
        self.allocate(size, false, |Usage { total, optional }| match priority {
            Priority::High => total + size <= self.limit,
            Priority::Low => total + size <= self.limit && total - optional + size <= self.limit / 4 * 3,
        })?;
        Ok(MemoryReservation { budget: self.clone(), priority: Some(priority), size })
    }

    /// As [`Self::reserve`], for a tunnel that this process dials. The config limits those, so none is refused.
    pub fn reserve_local(self: &Arc<Self>, size: usize) -> MemoryReservation {
        lock(&self.usage).total += size;
        MemoryReservation { budget: self.clone(), priority: Some(Priority::High), size }
    }

    /// The bytes that are reserved now.
    pub fn get_reserved(&self) -> usize {
        lock(&self.usage).total
    }

    /// Whether memory has been released since the last call.
    pub fn take_has_released(&self) -> bool {
        self.has_released.swap(false, Relaxed)
    }

    fn allocate(
        &self,
        size: usize,
        is_optional: bool,
        fits: impl Fn(&Usage) -> bool,
    ) -> Result<(), BudgetExceeded> {
        let mut usage = lock(&self.usage);
        if !fits(&usage) {
            return Err(BudgetExceeded { requested: size, reserved: usage.total, limit: self.limit });
        }
        usage.total += size;
        usage.optional += if is_optional { size } else { 0 };
        Ok(())
    }
}

impl MemoryReservation {
    /// An empty reservation of optional memory, from the same budget.
    pub(super) fn create_optional(&self) -> Self {
        Self { budget: self.budget.clone(), priority: None, size: 0 }
    }

    pub(super) fn get_size(&self) -> usize {
        self.size
    }

    pub(super) fn try_grow(&mut self, size: usize) -> Result<(), BudgetExceeded> {
        // The last eighth is for new tunnels.
        let (limit, growth_limit) = (self.budget.limit, self.budget.limit - self.budget.limit / 8);
        self.budget.allocate(size, self.priority.is_none(), |Usage { total, optional }| {
            match self.priority {
                Some(Priority::High) => true,
                Some(Priority::Low) => total + size <= growth_limit,
                // At most half of what is left, so that one request leaves some for the next.
                None => {
                    total + size <= growth_limit
                        && optional + 2 * size <= limit / 2
                        && self.size + size <= MAX_OPTIONAL_RESERVATION
                }
            }
        })?;
        self.size += size;
        Ok(())
    }

    pub(super) fn shrink(&mut self, size: usize) {
        if size > 0 {
            let mut usage = lock(&self.budget.usage);
            usage.total -= size;
            usage.optional -= if self.priority.is_none() { size } else { 0 };
            self.size -= size;
            self.budget.has_released.store(true, Relaxed);
        }
    }

    /// Grows or shrinks to `size`, rounded up to a step. Shrinking never fails.
    pub(super) fn try_resize(&mut self, size: usize) -> Result<(), BudgetExceeded> {
        let size = size.next_multiple_of(RESERVATION_STEP);
        self.shrink(self.size.saturating_sub(size));
        if size > self.size { self.try_grow(size - self.size) } else { Ok(()) }
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.shrink(self.size);
    }
}
