//! The closing handshake: `connection.close`, answered by `connection.close-ok` (AMQP 0-9-1, 2.2.4).

use std::cell::Cell;

use super::frame::{Frame, HEADER, Kind, Method};
use crate::protocol::Side;

/// The frame has a class, a method and no arguments.
pub const CLOSE_OK_LEN: usize = HEADER + 4 + 1;

#[derive(Default)]
pub struct ClosingHandshake {
    /// By source: the method of its latest frame other than a heartbeat, if that is on channel 0.
    latest_methods: [Cell<Option<Method>>; 2],
}

impl ClosingHandshake {
    #[inline]
    pub fn record_frame(&self, source: Side, frame: Frame) {
        self.latest_methods[source as usize].set(match (frame.kind, frame.channel) {
            (Kind::Other, 0) => return,
            (Kind::Method(method), 0) => Some(method),
            _ => None,
        });
    }

    /// Any later frame undoes it, since the receiver discards that frame.
    pub fn is_complete(&self) -> bool {
        use Method::{Close, CloseOk};
        matches!(
            self.latest_methods.each_ref().map(Cell::get),
            [Some(CloseOk), Some(Close | CloseOk)] | [Some(Close), Some(CloseOk)]
        )
    }
}
