//! One leg of a connection: a socket, or a stream in a tunnel. The pump and the life see no difference.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::ErrorKind;
use std::task::{Context, Poll};

use crate::buffer::Buffer;
use crate::connection::{Close, Event, Report};
use crate::net::Stream;
use crate::pipeline::Pipeline;
use crate::protocol::Side;
use crate::tunnel::runtime::TunnelStream;

pub struct Leg {
    side: Side,
    pub io: LegIo,
    /// Bytes at the end of the output that a peer which has closed need not have acknowledged.
    optional_tail_len: Cell<usize>,
}

pub enum LegIo {
    Socket(Stream),
    Tunnel(TunnelStream),
}

impl Leg {
    pub fn new(side: Side, io: LegIo) -> Self {
        Self { side, io, optional_tail_len: 0.into() }
    }

    pub fn stream(&self) -> Option<&Stream> {
        match &self.io {
            LegIo::Socket(stream) => Some(stream),
            LegIo::Tunnel(_) => None,
        }
    }

    pub fn get_tunnel_stream(&self) -> Option<&TunnelStream> {
        match &self.io {
            LegIo::Socket(_) => None,
            LegIo::Tunnel(stream) => Some(stream),
        }
    }

    /// Appends what has arrived, up to a chunk, and gives 0 at an orderly end.
    pub fn poll_read(&self, cx: &mut Context, into: &mut Buffer) -> Poll<Result<usize, Close>> {
        match &self.io {
            LegIo::Socket(stream) => {
                stream.poll_read(cx, into).map_err(|error| Close::from_io(self.side, &error))
            }
            LegIo::Tunnel(stream) => stream.poll_read(cx, into),
        }
    }

    /// Sends and consumes all of the pipeline's output.
    pub fn poll_write(&self, cx: &mut Context, from: &mut Pipeline) -> Poll<Result<(), Event>> {
        match &self.io {
            LegIo::Socket(stream) => stream.poll_write(cx, from.output()).map_err(|error| {
                match (error.kind(), Close::from_io(self.side, &error)) {
                    // It is TLS that can't go on, and the peer is still there.
                    (ErrorKind::InvalidData, close) => Event::Abort(close),
                    (_, close) => Event::Lost(self.side, close),
                }
            }),
            LegIo::Tunnel(stream) => match from.get_batch() {
                Some(batch) => stream.poll_write(cx, batch).map_err(|close| Event::Lost(self.side, close)),
                None => Poll::Ready(Ok(())),
            },
        }
    }

    /// Sends `trailer` and the end of the stream. A peer that has closed need not take them.
    pub async fn finish(&self, trailer: &mut Buffer) -> Result<(), Event> {
        match &self.io {
            LegIo::Socket(stream) => stream.finish(trailer).await.map_err(|_| Event::Gone(self.side))?,
            LegIo::Tunnel(stream) => stream.finish(),
        }
        Ok(())
    }

    /// Drops whatever arrives, up to about `limit` bytes. Says whether that many came before the end.
    pub async fn discard_input(&self, mut limit: usize) -> bool {
        let mut input = Buffer::default();
        let mut poll_discard = |cx: &mut Context| match &self.io {
            LegIo::Socket(stream) => stream.poll_discard(cx).map(Result::ok),
            LegIo::Tunnel(stream) => {
                stream.poll_read(cx, &mut input).map(|len| len.inspect(|_| input.clear()).ok())
            }
        };
        while limit > 0
            && let Some(len @ 1..) = poll_fn(&mut poll_discard).await
        {
            limit = limit.saturating_sub(len);
        }
        limit == 0
    }

    /// Returns once the connection has been reset or has timed out.
    pub async fn broken(&self) {
        match &self.io {
            LegIo::Socket(stream) => stream.socket.broken().await,
            LegIo::Tunnel(stream) => stream.wait_for_reset().await,
        }
    }

    pub fn set_optional_tail_len(&self, len: usize) {
        self.optional_tail_len.set(len);
    }

    pub fn report(&self) -> Report {
        let report = match &self.io {
            LegIo::Socket(stream) => stream.socket.report(),
            LegIo::Tunnel(stream) => stream.get_report(),
        };
        let optional_len =
            if report.is_closed { report.undelivered.min(self.optional_tail_len.get()) } else { 0 };
        Report {
            queued: report.queued - optional_len,
            undelivered: report.undelivered - optional_len,
            ..report
        }
    }

    pub fn reset(&self, close: &Close) {
        match &self.io {
            LegIo::Socket(stream) => stream.socket.reset(),
            LegIo::Tunnel(stream) => stream.close(close),
        }
    }
}
