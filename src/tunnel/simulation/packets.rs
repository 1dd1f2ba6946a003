//! What TLS, TCP and IP add to the bytes that are written, as Linux sends them on a link that loses nothing.

/// IPv4, and TCP with timestamps. An acknowledgement is this alone.
pub(crate) const HEADERS: usize = 52;

/// What a packet of 1,500 bytes holds.
pub(crate) const SEGMENT: usize = 1500 - HEADERS;

/// TLS 1.3 with a 16-byte tag.
pub(crate) const RECORD_OVERHEAD: usize = 22;
const RECORD: usize = 16 << 10;

/// Three packets, of which two have 8 more bytes of options.
pub(crate) const OPENING: usize = 3 * HEADERS + 2 * 8;

/// A FIN each way, and the acknowledgement of the second.
pub(crate) const CLOSING: usize = 3 * HEADERS;

pub(crate) fn in_tls(len: usize) -> usize {
    len + len.div_ceil(RECORD) * RECORD_OVERHEAD
}

pub(crate) fn in_packets(len: usize) -> usize {
    len + len.div_ceil(SEGMENT) * HEADERS
}

/// One write on an ordinary socket, whose reader acknowledges it at once, and every second packet of it.
pub(crate) fn acknowledged(len: usize) -> usize {
    in_packets(len) + len.div_ceil(2 * SEGMENT) * HEADERS
}
