//! Counting the IP bytes of sockets. The kernel keeps the figures, so they are read only when a
//! socket closes and when someone asks, and relaying pays nothing for them.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use slab::Slab;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::{Counter, lock};
use crate::sys::{self, ByteAccounting, Usage};

/// A SYN and its answer each have this many more bytes of options than later packets.
const SYN_OPTIONS: u64 = 8;
const TCP_HEADER: u64 = 20;
const TIMESTAMPS: u64 = 12;

/// The IP bytes of many sockets, open and closed, in both directions.
#[derive(Default)]
pub struct Meter {
    total: Counter,
    open: Mutex<Slab<Account>>,
    /// The owner of each new socket.
    owner: Option<Arc<Counter>>,
}

struct Account {
    /// [`Metered`] removes or replaces it before it closes.
    socket: RawFd,
    ip_header: u64,
    /// What the kernel doesn't count for the socket, until the first reading adds it.
    uncounted_packets: u64,
    /// The last reading.
    usage: Usage,
    is_settled: bool,
    /// What goes to its shares.
    bytes: u64,
    omits_resent: bool,
    shares: Vec<Arc<Counter>>,
    /// It is charged every byte, and none is taken back.
    owner: Option<Arc<Counter>>,
    /// Bytes from before it had an owner.
    unowned_bytes: u64,
}

impl Meter {
    pub fn with_owner(owner: Arc<Counter>) -> Self {
        Self { owner: Some(owner), ..Self::default() }
    }

    /// As [`Self::read`], or `None` if the kernel counts no bytes.
    pub fn read_if_available(&self) -> Option<u64> {
        (sys::get_byte_accounting() != ByteAccounting::Unavailable).then(|| self.read())
    }

    /// Asks the kernel about every open socket.
    pub fn read(&self) -> u64 {
        // One lock for each, so that no connection waits for all the others to be read.
        let keys = 0..lock(&self.open).capacity();
        keys.for_each(|key| self.with(key, |account| account.read(&self.total, false)));
        self.total.get()
    }

    fn with(&self, key: usize, change: impl FnOnce(&mut Account)) {
        lock(&self.open).get_mut(key).map(change);
    }
}

impl Account {
    fn read(&mut self, total: &Counter, is_final: bool) {
        if self.is_settled {
            return;
        }
        let (before, Some(mut now)) = (self.usage, sys::usage(self.socket)) else { return };
        // Before Linux 4.19 it takes several system calls, so an ACK between them can lower it.
        now.sent = now.sent.max(before.sent);
        // One more packet ends it: our reset, or the answer to our FIN.
        let last = u64::from(is_final && now.is_connected);
        let packets = u64::from(now.packets.wrapping_sub(before.packets))
            + std::mem::take(&mut self.uncounted_packets)
            + last;
        let header = self.ip_header + TCP_HEADER + if now.has_timestamps { TIMESTAMPS } else { 0 };
        let options = if before.packets == 0 && now.packets > 0 { 2 * SYN_OPTIONS } else { 0 };
        let payload = (now.sent + now.received).saturating_sub(before.sent + before.received);
        let bytes = payload + packets * header + options;
        (self.usage, self.is_settled) = (now, is_final);
        total.add(bytes);
        match &self.owner {
            Some(owner) => owner.add(bytes),
            None => self.unowned_bytes += bytes,
        }
        let resent = if self.omits_resent { now.resent.saturating_sub(before.resent) } else { 0 };
        let bytes = bytes.saturating_sub(resent);
        self.bytes += bytes;
        self.shares.iter().for_each(|share| share.add(bytes));
    }
}

/// A socket that a [`Meter`] counts.
pub struct Metered<S = TcpStream> {
    socket: S,
    meter: Arc<Meter>,
    key: usize,
}

impl<S: AsFd> Metered<S> {
    pub fn dialled(socket: S, peer: SocketAddr, meter: &Arc<Meter>) -> Self {
        Self::new(socket, peer, meter, 0)
    }

    /// The answer to its SYN was the listener's.
    pub fn accepted(socket: S, peer: SocketAddr, meter: &Arc<Meter>) -> Self {
        Self::new(socket, peer, meter, 1)
    }

    fn new(socket: S, peer: SocketAddr, meter: &Arc<Meter>, uncounted_packets: u64) -> Self {
        let key = lock(&meter.open).insert(Account {
            socket: socket.as_fd().as_raw_fd(),
            ip_header: if peer.ip().to_canonical().is_ipv4() { 20 } else { 40 },
            uncounted_packets,
            usage: Usage::default(),
            is_settled: false,
            bytes: 0,
            omits_resent: false,
            shares: Vec::new(),
            owner: meter.owner.clone(),
            unowned_bytes: 0,
        });
        Self { socket, meter: meter.clone(), key }
    }

    /// Carries on with another descriptor of the same socket.
    pub fn replace(&mut self, duplicate: S) {
        self.meter.with(self.key, |account| account.socket = duplicate.as_fd().as_raw_fd());
        self.socket = duplicate;
    }
}

impl<S> Metered<S> {
    /// Moves all its bytes, past and future, to `shares` from those that had them.
    pub fn count_toward(&self, shares: impl IntoIterator<Item = Arc<Counter>>) {
        self.meter.with(self.key, |account| {
            account.shares.iter().for_each(|old| old.subtract(account.bytes));
            account.shares = shares.into_iter().inspect(|new| new.add(account.bytes)).collect();
        });
    }

    /// Charges all its bytes to `owner`, past and future.
    pub fn set_owner(&self, owner: &Arc<Counter>) {
        self.meter.with(self.key, |account| {
            account.owner.insert(owner.clone()).add(std::mem::take(&mut account.unowned_bytes));
        });
    }

    /// Brings its counters up to date.
    pub fn update_counters(&self) {
        self.meter.with(self.key, |account| account.read(&self.meter.total, false));
    }

    /// From now on, what it sends twice is left out of its share.
    pub fn omit_resent(&self) {
        self.meter.with(self.key, |account| account.omits_resent = true);
    }

    /// Takes what it received after its first `len` bytes out of its share, for good.
    pub fn exclude_input_after(&self, len: u64) {
        self.settle();
        self.meter.with(self.key, |account| {
            let excess = account.usage.received.saturating_sub(len);
            account.shares.drain(..).for_each(|share| share.subtract(excess));
        });
    }

    /// Takes the last reading, which must come before a reset clears the kernel's figures.
    pub fn settle(&self) {
        self.meter.with(self.key, |account| account.read(&self.meter.total, true));
    }
}

impl<S> Drop for Metered<S> {
    fn drop(&mut self) {
        let mut account = lock(&self.meter.open).remove(self.key);
        account.read(&self.meter.total, true);
    }
}

impl Deref for Metered {
    type Target = TcpStream;

    fn deref(&self) -> &TcpStream {
        &self.socket
    }
}

impl DerefMut for Metered {
    fn deref_mut(&mut self) -> &mut TcpStream {
        &mut self.socket
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buf)
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
