//! The socket beneath TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::Socket;
use crate::buffer::{Buffer, CHUNK};

const RECORD_HEADER: u8 = 5;

pub struct Wire {
    socket: Rc<Socket>,
    /// Read from the socket, and not yet taken.
    pub ahead: Buffer,
    /// Under TLS. rustls discards what it reads behind a close_notify, which a downgrade needs,
    /// and good records that it reads along with a bad one. So it gets one record at a time.
    pub gate: Option<Gate>,
}

impl Wire {
    pub fn new(socket: Rc<Socket>) -> Self {
        Self { socket, ahead: Buffer::default(), gate: None }
    }

    /// Adds to [`Self::ahead`], and gives 0 at the end of input.
    pub fn poll_read_ahead(&mut self, cx: &mut Context) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_readable(cx))?;
        let result = self.socket.poll_receive(cx, self.ahead.spare(CHUNK));
        self.ahead.commit(if let Poll::Ready(Ok(len)) = result { len } else { 0 });
        result
    }
}

impl AsyncRead for Wire {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.ahead.is_empty() {
            if this.gate.is_none() {
                return this
                    .socket
                    .poll_receive(cx, buf.initialize_unfilled())
                    .map_ok(|len| buf.advance(len));
            }
            // rustls asks for 4 KiB at a time, which would be a system call each.
            ready!(this.poll_read_ahead(cx))?;
        }
        let offered = &this.ahead[..this.ahead.len().min(buf.remaining())];
        let len = this.gate.as_mut().map_or(offered.len(), |gate| gate.pass(offered));
        buf.put_slice(&offered[..len]);
        this.ahead.consume(len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.socket.poll_send(cx, |socket| socket.try_write(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.socket.poll_send(cx, |socket| match slices {
            // `send` has a shorter path through the kernel than `writev`.
            [only] => socket.try_write(only),
            _ => socket.try_write_vectored(slices),
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.send_fin())
    }
}

/// Follows the boundaries of TLS records.
#[derive(Default)]
pub struct Gate {
    header_seen: u8,
    body_left: u16,
}

impl Gate {
    pub fn at_boundary(&self) -> bool {
        self.header_seen == 0
    }

    /// How many of `bytes` belong to the current record.
    fn pass(&mut self, bytes: &[u8]) -> usize {
        let header = bytes.len().min((RECORD_HEADER - self.header_seen).into());
        for &byte in &bytes[..header] {
            // The length comes last, and pushes the rest of the header out.
            self.body_left = self.body_left << 8 | u16::from(byte);
            self.header_seen += 1;
        }
        if self.header_seen < RECORD_HEADER {
            return header;
        }
        let body = (bytes.len() - header).min(self.body_left.into());
        self.body_left -= body as u16;
        if self.body_left == 0 {
            self.header_seen = 0;
        }
        header + body
    }
}
