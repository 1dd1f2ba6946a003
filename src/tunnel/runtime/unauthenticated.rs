//! The limit on sockets that have not finished a tunnel's handshake. They have their own descriptors,
//! so they can't displace clients, and a new one evicts the oldest silent one, or else the oldest.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use crate::metrics::lock;

pub(crate) struct UnauthenticatedSockets {
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_sequence: u64,
    /// In the order of eviction.
    slots: BTreeMap<SlotKey, CancellationToken>,
}

/// Silent sockets sort first, so that a flood of them evicts at most one handshake in progress.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SlotKey {
    has_sent_hello: bool,
    sequence: u64,
}

/// One socket's share of the limit, until it is dropped.
pub(super) struct Slot {
    sockets: Arc<UnauthenticatedSockets>,
    key: SlotKey,
    /// Cancelled when the socket must close.
    pub(super) eviction: CancellationToken,
}

impl UnauthenticatedSockets {
    /// Enough for thousands of sites that reconnect at once.
    const MAX_LIMIT: usize = 4096;

    pub(crate) fn new(descriptor_limit: usize) -> Self {
        Self { limit: (descriptor_limit / 8).clamp(1, Self::MAX_LIMIT), state: Mutex::default() }
    }

    pub(crate) fn get_limit(&self) -> usize {
        self.limit
    }

    pub(super) fn acquire_slot(self: &Arc<Self>) -> Slot {
        let mut state = lock(&self.state);
        if state.slots.len() >= self.limit
            && let Some((_, oldest)) = state.slots.pop_first()
        {
            oldest.cancel();
        }
        let (key, eviction) =
            (SlotKey { has_sent_hello: false, sequence: state.next_sequence }, CancellationToken::new());
        state.next_sequence += 1;
        state.slots.insert(key, eviction.clone());
        Slot { sockets: self.clone(), key, eviction }
    }
}

impl Slot {
    pub(super) fn mark_hello_received(&mut self) {
        let mut state = lock(&self.sockets.state);
        if let Some(eviction) = state.slots.remove(&self.key) {
            self.key.has_sent_hello = true;
            state.slots.insert(self.key, eviction);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&self.sockets.state).slots.remove(&self.key);
    }
}
