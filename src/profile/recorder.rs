//! Where a port's connections leave their counts and samples. Nothing here ever waits.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use arc_swap::ArcSwapOption;

use super::summary::{Sizes, Summary};
use crate::metrics::Counter;
use crate::protocol::{Envelope, Side};

/// The most that a port's samples may take, from their first byte until they have been examined.
const MAX_QUEUED: usize = 32 << 20;

/// It lasts as long as its port, so that a reload turns profiling on or off for open connections.
pub struct Recorder {
    /// The bits of the share of messages to sample, which is negative while profiling is off.
    rate: AtomicU64,
    directions: [Direction; 2],
    queued: Arc<AtomicUsize>,
    sender: mpsc::Sender<Queued>,
    receiver: Mutex<mpsc::Receiver<Queued>>,
    capture: ArcSwapOption<CaptureSender>,
    /// Whether `capture` is set. It is cheaper to read for each message.
    is_capturing: AtomicBool,
}

/// Takes whole messages that are not logins, each with the way to open it.
pub type CaptureSender = tokio::sync::mpsc::Sender<(Envelope, Vec<u8>)>;

#[derive(Default)]
pub(super) struct Direction {
    bytes: Counter,
    by_power: [Counter; 32],
    pub dropped: Counter,
    pub past_size_cap: Counter,
}

pub(super) enum Queued {
    Samples(Samples),
    /// What follows is for the next writer, whose settings may differ.
    Stop,
}

/// Messages from one step of one connection, end to end.
pub(super) struct Samples {
    pub source: Side,
    pub bytes: Vec<u8>,
    pub messages: Vec<(Envelope, usize)>,
    reserved: usize,
    queued: Arc<AtomicUsize>,
}

impl Default for Recorder {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self {
            rate: (-1f64).to_bits().into(),
            directions: Default::default(),
            queued: Arc::default(),
            sender,
            receiver: receiver.into(),
            capture: ArcSwapOption::empty(),
            is_capturing: false.into(),
        }
    }
}

impl Recorder {
    pub fn set_capture(&self, sender: Option<CaptureSender>) {
        self.is_capturing.store(sender.is_some(), Relaxed);
        self.capture.store(sender.map(Arc::new));
    }

    pub fn is_capturing(&self) -> bool {
        self.is_capturing.load(Relaxed)
    }

    /// A message that finds the queue full is left out.
    pub(super) fn capture(&self, envelope: Envelope, message: &[u8]) {
        if self.is_capturing()
            && let Some(sender) = &*self.capture.load()
            && let Ok(permit) = sender.try_reserve()
        {
            permit.send((envelope, message.into()));
        }
    }

    pub(super) fn rate(&self) -> Option<f64> {
        Some(f64::from_bits(self.rate.load(Relaxed))).filter(|rate| *rate >= 0.0)
    }

    pub(super) fn set_rate(&self, rate: Option<f64>) {
        self.rate.store(rate.unwrap_or(-1.0).to_bits(), Relaxed);
    }

    pub(super) fn from(&self, source: Side) -> &Direction {
        &self.directions[source as usize]
    }

    pub(super) fn new_samples(&self, source: Side) -> Samples {
        Samples { source, bytes: Vec::new(), messages: Vec::new(), reserved: 0, queued: self.queued.clone() }
    }

    pub(super) fn send(&self, item: Queued) {
        // We hold the receiver ourselves.
        let _ = self.sender.send(item);
    }

    pub(super) fn receive(&self) -> Option<Queued> {
        self.receiver.lock().unwrap_or_else(PoisonError::into_inner).try_recv().ok()
    }
}

impl Direction {
    pub fn count(&self, sizes: &Sizes) {
        self.bytes.add(sizes.bytes);
        self.by_power
            .iter()
            .zip(sizes.by_power)
            .filter(|(_, count)| *count > 0)
            .for_each(|(total, count)| total.add(count));
    }

    pub fn move_into(&self, summary: &mut Summary) {
        summary.sizes.merge(&Sizes {
            bytes: self.bytes.take(),
            by_power: self.by_power.each_ref().map(Counter::take),
        });
        summary.counts.dropped += self.dropped.take();
        summary.counts.past_size_cap += self.past_size_cap.take();
    }
}

impl Samples {
    /// Gives false, and adds nothing, if the queue is full.
    pub fn extend(&mut self, bytes: &[u8]) -> bool {
        // The constant stands for the bookkeeping, so that tiny messages are bounded too.
        let cost = bytes.len() + if self.reserved == 0 { 256 } else { 16 };
        let fits = self
            .queued
            .try_update(Relaxed, Relaxed, |queued| Some(queued + cost).filter(|queued| *queued <= MAX_QUEUED))
            .is_ok();
        if fits {
            self.reserved += cost;
            self.bytes.extend_from_slice(bytes);
        }
        fits
    }

    /// Where the message that is still arriving starts.
    pub fn whole_len(&self) -> usize {
        self.messages.last().map_or(0, |(_, end)| *end)
    }
}

impl Drop for Samples {
    fn drop(&mut self) {
        self.queued.fetch_sub(self.reserved, Relaxed);
    }
}
