//! One TCP connection, and what the kernel knows about its peer.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::connection::Report;
use crate::metrics::Metered;
use crate::sys;

/// Dropping it resets the peer, unless [`Self::close_in_order`] was called.
pub struct Socket {
    stream: Metered,
    /// Once the stream's ending has begun: how much of it has been written. FIN counts as a byte.
    ending: Cell<Option<usize>>,
    /// The kernel reports an error once. If a write took it, reading would end in a clean EOF.
    error: Cell<Option<ErrorKind>>,
    /// How it stood when we reset it, after which the kernel's figures mean nothing.
    last_report: Cell<Option<Report>>,
    /// Bytes read, in all and when something was last passed on.
    taken: Cell<u64>,
    relayed: Cell<u64>,
}

impl Socket {
    pub fn new(stream: Metered) -> Self {
        Self {
            stream,
            ending: None.into(),
            error: None.into(),
            last_report: None.into(),
            taken: 0.into(),
            relayed: 0.into(),
        }
    }

    pub fn metered(&self) -> &Metered {
        &self.stream
    }

    /// What has been read so far has been passed on.
    pub fn mark_relayed(&self) {
        self.relayed.set(self.taken.get());
    }

    pub fn exclude_unrelayed(&self) {
        self.stream.exclude_input_after(self.relayed.get());
    }

    pub fn local_port(&self) -> Option<u16> {
        Some(self.stream.local_addr().ok()?.port())
    }

    pub fn poll_readable(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.stream.poll_read_ready(cx)
    }

    /// Gives 0 only if the peer sent FIN.
    pub fn poll_receive(&self, cx: &mut Context, room: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.poll_readable(cx))?;
            let mut received = None;
            let result = self.stream.try_io(Interest::READABLE, || {
                let len = *received.insert((&*SockRef::from(&*self.stream)).read(room)?);
                self.taken.update(|taken| taken + len as u64);
                // A short read has emptied the socket. Saying so saves the call that would find out.
                if (1..room.len()).contains(&len) { Err(ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            return Poll::Ready(match (received, result, self.error.get()) {
                // Linux reports a reset that follows a FIN as a broken pipe.
                (Some(0), _, Some(kind)) if kind != ErrorKind::BrokenPipe => Err(kind.into()),
                (Some(len), ..) => Ok(len),
                (None, Err(error), _) if error.kind() != ErrorKind::WouldBlock => Err(self.failed(error)),
                (None, ..) => continue,
            });
        }
    }

    pub fn poll_send(
        &self,
        cx: &mut Context,
        send: impl Fn(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            match send(&self.stream) {
                Ok(len) => {
                    self.count_ending(len);
                    return Poll::Ready(Ok(len));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(self.stream.poll_write_ready(cx))?
                }
                Err(error) => return Poll::Ready(Err(self.failed(error))),
            }
        }
    }

    fn failed(&self, error: io::Error) -> io::Error {
        self.error.update(|first| first.or(Some(error.kind())));
        error
    }

    /// What is written from here on is no data, so the peer need not take it.
    pub fn begin_ending(&self) {
        self.ending.update(|ending| ending.or(Some(0)));
    }

    pub fn send_fin(&self) -> io::Result<()> {
        SockRef::from(&*self.stream).shutdown(Shutdown::Write).map(|()| self.count_ending(1))
    }

    fn count_ending(&self, len: usize) {
        self.ending.update(|ending| ending.map(|written| written + len));
    }

    /// Returns once the connection has been reset or has timed out.
    pub async fn broken(&self) {
        let _ = self.stream.ready(Interest::ERROR).await;
    }

    pub fn report(&self) -> Report {
        self.last_report.get().unwrap_or_else(|| {
            // In this order, since a socket that has closed can take no more.
            let (health, queued) =
                (sys::health(self.stream.as_fd()), sys::unacknowledged(self.stream.as_fd()));
            Report {
                is_closed: health.is_closed,
                queued,
                undelivered: queued.saturating_sub(self.ending.get().unwrap_or(0)),
                silent_for: health.silent_for,
                is_unresponsive: health.unanswered > 1,
                ..Report::default()
            }
        })
    }

    /// Has the kernel find an idle peer dead after `time`, with five probes in the last third of it.
    pub fn probe_when_idle(&self, time: Duration) {
        // The kernel counts in whole seconds, up to 32,767.
        let total = (time.as_secs_f64().ceil() as u64).clamp(2, 45_000);
        let (interval, probes) = ((total / 16).max(1), (total - 1).min(5));
        let keepalive = TcpKeepalive::new()
            .with_time(Duration::from_secs(total - probes * interval))
            .with_interval(Duration::from_secs(interval))
            .with_retries(probes as u32);
        // Only a socket that is already dead refuses, and reading reports that.
        let _ = SockRef::from(&*self.stream).set_tcp_keepalive(&keepalive);
    }

    /// Has a peer whose window is full asked eight times in `time`, and not just every two minutes.
    /// More often would make the kernel itself give up on retransmissions before `time`.
    pub fn probe_when_full(&self, time: Duration) {
        sys::limit_backoff(self.stream.as_fd(), time / 8);
    }

    pub fn reset(&self) {
        if self.last_report.replace(Some(self.report())).is_none() {
            self.stream.settle();
            let _ = rustix::net::connect_unspec(&*self.stream);
        }
    }

    /// Lets the kernel deliver what is left after we drop the socket.
    pub fn close_in_order(&self) {
        let _ = SockRef::from(&*self.stream).set_linger(None);
    }
}
