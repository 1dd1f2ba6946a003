//! TCP as a tunnel sees it: ordered delivery, a rate, retransmission delays and delayed acknowledgements.
//! It has no congestion control.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::packets::{HEADERS, SEGMENT, in_tls};
use crate::tunnel::proto::DeliveryStatus;

const ACK_DELAY: Duration = Duration::from_millis(40);

/// How long retransmissions take to make a link suspect.
const RETRANSMISSION_TIME: Duration = Duration::from_secs(3);

/// What the path absorbs during an outage before the sender blocks.
const OUTAGE_BUFFER_LEN: usize = 64 << 10;

/// The network between the ends, which is the same in both directions.
#[derive(Clone, Copy)]
pub struct Path {
    /// One way.
    pub delay: Duration,
    /// Each write is delayed further by a random time up to this, and stays in order.
    pub jitter: Duration,
    /// In IP bytes a second.
    pub rate: u64,
    /// The probability that a packet is lost. Its retransmission delays all later bytes.
    pub loss: f64,
    /// Larger IP packets are dropped with no ICMP, at every retransmission.
    pub mtu: usize,
    /// The most that TCP puts in a packet.
    pub mss: usize,
}

impl Default for Path {
    fn default() -> Self {
        Self {
            delay: Duration::from_millis(20),
            jitter: Duration::ZERO,
            rate: 12_500_000,
            loss: 0.0,
            mtu: SEGMENT + HEADERS,
            mss: SEGMENT,
        }
    }
}

/// How a link stops delivering. Its bytes arrive if the outage ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// Packets are dropped, and the sender retransmits.
    Dropped,
    /// The next hop acknowledges and doesn't read, as a stopped process or a stuck proxy does.
    Stalled,
}

/// One end of a link.
pub struct Socket {
    /// The peer's writes, with their times of arrival.
    pub inbound: VecDeque<(Instant, Vec<u8>)>,
    /// Of the inbound direction, and when it began.
    outage: Option<(Outage, Instant)>,
    is_closed: bool,
    /// When the reset that answers our write arrives.
    reset_time: Option<Instant>,
    /// When all that has been written will have been sent.
    send_end: Instant,
    /// While the writer is blocked by the rate.
    writable_time: Option<Instant>,
    is_blocked_by_outage: bool,
    unacknowledged_len: usize,
    ack_time: Option<Instant>,
}

impl Socket {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            inbound: VecDeque::new(),
            outage: None,
            is_closed: false,
            reset_time: None,
            send_end: now,
            writable_time: None,
            is_blocked_by_outage: false,
            unacknowledged_len: 0,
            ack_time: None,
        }
    }

    pub(super) fn close(&mut self) {
        *self = Self { is_closed: true, ..Self::new(self.send_end) };
    }

    pub(super) fn set_outage(&mut self, outage: Option<Outage>, now: Instant) {
        self.outage = outage.map(|outage| (outage, now));
    }

    /// When it next has something to report.
    pub(super) fn get_event_time(&self, peer: &Self) -> Option<Instant> {
        let arrival = self.inbound.front().map(|(time, _)| *time).filter(|_| self.outage.is_none());
        let recovery = (self.is_blocked_by_outage && peer.outage.is_none()).then_some(self.send_end);
        [arrival, recovery, self.reset_time, self.writable_time, self.ack_time].into_iter().flatten().min()
    }

    pub(super) fn read(&mut self, now: Instant) -> Option<Vec<u8>> {
        self.inbound.pop_front_if(|(time, _)| *time <= now && self.outage.is_none()).map(|(_, bytes)| bytes)
    }

    pub(super) fn take_reset(&mut self, now: Instant) -> bool {
        self.reset_time.take_if(|time| *time <= now).is_some()
    }

    /// Takes the packets of a write of `len` bytes. Returns the IP bytes of the acknowledgements that are due.
    pub(super) fn acknowledge(&mut self, len: usize, now: Instant) -> usize {
        let (len, mut ack_count) = (in_tls(len), 0);
        for packet_len in (0..len).step_by(SEGMENT).map(|start| (len - start).min(SEGMENT)).chain([0]) {
            self.unacknowledged_len += packet_len;
            if packet_len > 0 {
                self.ack_time.get_or_insert(now + ACK_DELAY);
            }
            if self.unacknowledged_len > SEGMENT || self.ack_time.is_some_and(|time| time <= now) {
                (self.unacknowledged_len, self.ack_time, ack_count) = (0, None, ack_count + 1);
            }
        }
        ack_count * HEADERS
    }

    /// As Linux does, it reports a socket writable below half of `unsent_limit`.
    pub(super) fn poll_writable(
        &mut self,
        peer: &Self,
        path: &Path,
        unsent_limit: usize,
        now: Instant,
    ) -> bool {
        let count_in_flight = || peer.inbound.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        self.is_blocked_by_outage = peer.outage.is_some() && count_in_flight() >= OUTAGE_BUFFER_LEN;
        let excess = (self.send_end - now).saturating_sub(path.compute_send_time(unsent_limit / 2));
        self.writable_time = (!excess.is_zero()).then(|| now + excess);
        !self.is_closed && !self.is_blocked_by_outage && self.writable_time.is_none()
    }

    /// Returns the IP bytes that it takes.
    pub(super) fn write(
        &mut self,
        bytes: &[u8],
        peer: &mut Self,
        path: &Path,
        rng: &mut fastrand::Rng,
        now: Instant,
    ) -> usize {
        // An acknowledgement accompanies it.
        (self.unacknowledged_len, self.ack_time) = (0, None);
        let len = in_tls(bytes.len());
        let (packet_count, packet_len) = (len.div_ceil(path.mss), len.min(path.mss) + HEADERS);
        let lost_count = (0..packet_count).filter(|_| rng.f64() < path.loss).count();
        // Bytes that queue behind unsent ones share full packets with them.
        let header_len = if self.send_end > now { len * HEADERS / path.mss } else { packet_count * HEADERS };
        let ip_len = len + header_len + lost_count * packet_len;
        self.send_end = self.send_end.max(now) + path.compute_send_time(ip_len);
        let arrival =
            self.send_end + path.delay * if lost_count > 0 { 3 } else { 1 } + path.jitter.mul_f64(rng.f64());
        if peer.is_closed {
            self.reset_time.get_or_insert(arrival + path.delay);
        } else if packet_len > path.mtu {
            // The link never recovers, so what it had in flight doesn't matter.
            peer.outage.get_or_insert((Outage::Dropped, now));
        }
        if !peer.is_closed {
            let previous_arrival = peer.inbound.back().map_or(arrival, |(time, _)| *time);
            peer.inbound.push_back((arrival.max(previous_arrival), bytes.into()));
        }
        ip_len
    }

    /// What the peer's kernel reports about this socket's inbound bytes.
    pub(super) fn get_delivery_status(&self, now: Instant) -> DeliveryStatus {
        match (self.inbound.front(), self.outage) {
            (None, _) => DeliveryStatus::Acknowledged,
            (Some((arrival, _)), Some((Outage::Dropped, start)))
                if now >= start.max(*arrival) + RETRANSMISSION_TIME =>
            {
                DeliveryStatus::Retransmitting
            }
            _ => DeliveryStatus::InFlight,
        }
    }
}

impl Path {
    fn compute_send_time(&self, len: usize) -> Duration {
        Duration::from_nanos(len as u64 * 1_000_000_000 / self.rate)
    }
}
