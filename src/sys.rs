//! The C calls that no safe library wraps.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::OnceLock;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

const TCP_SYN_SENT: u8 = 2;
const TCP_CLOSE: u8 = 7;

/// A field of a [`TcpInfo`], or `None` if the kernel did not write it.
macro_rules! get_field {
    ($info:expr, $name:ident) => {{
        let value = $info.fields.$name;
        (offset_of!(libc::tcp_info, $name) + size_of_val(&value) <= $info.length).then_some(value)
    }};
}

/// Bytes written to a TCP socket that the peer has not acknowledged.
pub fn unacknowledged(socket: BorrowedFd) -> usize {
    get_queue_length(socket.as_raw_fd(), libc::TIOCOUTQ).unwrap_or(0)
}

/// `request` is `TIOCOUTQ` or `SIOCOUTQNSD`.
fn get_queue_length(socket: RawFd, request: libc::Ioctl) -> Option<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: both requests write one `int`.
    let result = unsafe { libc::ioctl(socket, request, &mut bytes) };
    bytes.try_into().ok().filter(|_| result == 0)
}

pub struct Health {
    pub is_closed: bool,
    /// Since any packet came from the peer.
    pub silent_for: Duration,
    /// Probes and retransmissions since then.
    pub unanswered: u8,
}

/// `TCP_USER_TIMEOUT` would be simpler, but it also ends a live peer that has stopped reading.
pub fn health(socket: BorrowedFd) -> Health {
    TcpInfo::read(socket.as_raw_fd()).get_health()
}

/// What a socket has carried.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// With what we sent again, under [`ByteAccounting::Complete`].
    pub sent: u64,
    pub resent: u64,
    /// Without what the peer sent twice.
    pub received: u64,
    /// In both directions. It wraps around.
    pub packets: u32,
    pub has_timestamps: bool,
    pub is_connected: bool,
}

/// `None` if the kernel does not report the socket's byte and packet counts.
pub fn usage(socket: RawFd) -> Option<Usage> {
    const TCPI_OPT_TIMESTAMPS: u8 = 1;
    let info = TcpInfo::read(socket);
    let (sent, resent) = match get_field!(info, tcpi_bytes_retrans) {
        Some(resent) => (get_field!(info, tcpi_bytes_sent)?, resent),
        None => (get_field!(info, tcpi_bytes_acked)? + count_bytes_in_flight(socket), 0),
    };
    Some(Usage {
        sent,
        resent,
        received: get_field!(info, tcpi_bytes_received)?,
        packets: get_field!(info, tcpi_segs_out)?.wrapping_add(get_field!(info, tcpi_segs_in)?),
        has_timestamps: get_field!(info, tcpi_options)? & TCPI_OPT_TIMESTAMPS != 0,
        is_connected: !matches!(get_field!(info, tcpi_state)?, TCP_SYN_SENT | TCP_CLOSE),
    })
}

/// Sent and not acknowledged. In this order, a concurrent write cannot make the result too large.
fn count_bytes_in_flight(socket: RawFd) -> u64 {
    let (queued, unsent) =
        (get_queue_length(socket, libc::TIOCOUTQ), get_queue_length(socket, libc::SIOCOUTQNSD as _));
    queued.zip(unsent).map_or(0, |(queued, unsent)| queued.saturating_sub(unsent) as u64)
}

/// How much of a socket's traffic this kernel reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ByteAccounting {
    Complete,
    /// Linux 4.2 to 4.18 count a retransmitted packet, but not its payload.
    WithoutRetransmissions,
    Unavailable,
}

/// The first call opens a socket to find the length of `TCP_INFO`.
pub fn get_byte_accounting() -> ByteAccounting {
    static ACCOUNTING: OnceLock<ByteAccounting> = OnceLock::new();
    if let Some(accounting) = ACCOUNTING.get() {
        return *accounting;
    }
    let open_socket = |domain| Socket::new(domain, Type::STREAM, None);
    // Not cached, since the descriptor limit is a transient error.
    let Ok(socket) = open_socket(Domain::IPV4).or_else(|_| open_socket(Domain::IPV6)) else {
        return ByteAccounting::Unavailable;
    };
    let info = TcpInfo::read(socket.as_raw_fd());
    *ACCOUNTING.get_or_init(|| match (get_field!(info, tcpi_segs_in), get_field!(info, tcpi_bytes_retrans)) {
        (None, _) => ByteAccounting::Unavailable,
        (_, None) => ByteAccounting::WithoutRetransmissions,
        _ => ByteAccounting::Complete,
    })
}

/// Read its fields with `get_field!`.
struct TcpInfo {
    fields: libc::tcp_info,
    /// How many bytes the kernel wrote: fewer on an older one, and 0 on failure.
    length: usize,
}

impl TcpInfo {
    fn read(socket: RawFd) -> Self {
        let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: the struct is all integers, and `length` is its size.
        unsafe {
            let mut fields: libc::tcp_info = std::mem::zeroed();
            let result = libc::getsockopt(
                socket,
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut fields).cast(),
                &mut length,
            );
            Self { fields, length: if result == 0 { length as usize } else { 0 } }
        }
    }

    fn get_health(&self) -> Health {
        let silence = get_field!(self, tcpi_last_ack_recv).zip(get_field!(self, tcpi_last_data_recv));
        let probe_count = get_field!(self, tcpi_probes).filter(|_| silence.is_some());
        Health {
            is_closed: get_field!(self, tcpi_state) == Some(TCP_CLOSE),
            silent_for: Duration::from_millis(silence.map_or(0, |(ack, data)| ack.min(data)).into()),
            unanswered: probe_count.max(self.count_unanswered_retransmissions()).unwrap_or(0),
        }
    }

    /// A live peer with a zero window drops retransmissions, and its ACKs don't reset their count.
    fn count_unanswered_retransmissions(&self) -> Option<u8> {
        let is_unanswered = match get_field!(self, tcpi_snd_wnd) {
            Some(window) => window > 0,
            None => self.has_missed_acks()?,
        };
        get_field!(self, tcpi_retransmits).filter(|_| is_unanswered)
    }

    /// For Linux before 5.4, which omits the window: whether the last ACK is older than it can be from a
    /// peer that answers retransmissions.
    fn has_missed_acks(&self) -> Option<bool> {
        const MAX_RTO: Duration = Duration::from_secs(120);
        let rto = Duration::from_micros(get_field!(self, tcpi_rto)?.into());
        let ack_age = Duration::from_millis(get_field!(self, tcpi_last_ack_recv)?.into());
        let send_age = Duration::from_millis(get_field!(self, tcpi_last_data_sent)?.into());
        // The interval between the last two retransmissions. A kernel timer can be an eighth late.
        let previous_rto = if rto < MAX_RTO { rto / 2 } else { rto };
        let has_missed_two = ack_age.saturating_sub(send_age) > previous_rto * 5 / 4;
        // With no route to the peer, a retransmission does not update `send_age`.
        Some(has_missed_two || ack_age > (previous_rto + rto) * 9 / 8)
    }
}

/// Caps the time between retransmissions, and between probes of a full window. Linux before 6.15
/// refuses, and keeps its two minutes.
pub fn limit_backoff(socket: BorrowedFd, longest: Duration) {
    const TCP_RTO_MAX_MS: libc::c_int = 44;
    let millis = longest.as_millis().clamp(1000, 120_000) as libc::c_int;
    let len = size_of_val(&millis) as libc::socklen_t;
    // SAFETY: the descriptor is open, and the length is right.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            TCP_RTO_MAX_MS,
            (&raw const millis).cast(),
            len,
        )
    };
}

/// Gives freed pages back to the kernel, which glibc does unasked only at the top of a heap.
pub fn release_free_memory() {
    // SAFETY: it may be called at any time, from any thread.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Linux 4.19's `TCP_INFO` after five retransmissions. Times are in milliseconds.
    fn count_unanswered(rto: u32, ack_age: u32, send_age: u32) -> u8 {
        let mut info = TcpInfo { length: 224, ..TcpInfo::read(-1) };
        info.fields.tcpi_retransmits = 5;
        info.fields.tcpi_rto = rto * 1000;
        info.fields.tcpi_last_ack_recv = ack_age;
        info.fields.tcpi_last_data_sent = send_age;
        info.get_health().unanswered
    }

    #[test]
    fn without_the_window_a_peer_that_acknowledges_retransmissions_is_live() {
        for (rto, previous_rto) in [(6400, 3200), (120_000, 120_000)] {
            // Answered; the answer is in flight; the answer is lost. Each with a late timer.
            assert_eq!(count_unanswered(rto, rto * 9 / 8 - 50, rto * 9 / 8), 0);
            assert_eq!(count_unanswered(rto, previous_rto * 9 / 8, 10), 0);
            assert_eq!(count_unanswered(rto, previous_rto * 9 / 8 + rto, rto), 0);
        }
    }

    #[test]
    fn without_the_window_retransmissions_to_a_silent_peer_are_unanswered() {
        assert_eq!(count_unanswered(6400, 6200, 0), 5);
        assert_eq!(count_unanswered(120_000, 204_600, 0), 5);
        // No route.
        assert_eq!(count_unanswered(6400, 12_000, 12_000), 5);
    }
}
