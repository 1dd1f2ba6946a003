//! The `timeouts` table.

use std::time::Duration;

use super::route::refuse;
use crate::document::{Mistake, Value};

/// About how long Linux retransmits, so that no outage ends a connection that TCP would keep.
const AS_LONG_AS_TCP: Duration = Duration::from_secs(15 * 60);

/// The kernel probes in whole seconds, and needs two of them.
const SHORTEST_KEEPALIVE: Duration = Duration::from_secs(2);

/// How long Linux retransmits a SYN, so that no outage fails a client that could connect directly.
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(127);

/// How long a broker's address has before the next is tried too.
const DEFAULT_FAILOVER_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// `None` if it is not set. See the methods below.
    pub connect: Option<Duration>,
    pub handshake: Duration,
    pub first_message: Option<Duration>,
    /// For the silence of each side, after the other has closed.
    pub half_close: [Option<Duration>; 2],
    pub idle: Option<Duration>,
    /// How long a peer may answer nothing, whatever it was sent.
    pub keepalive: Option<Duration>,
    /// The user has left retransmissions to the kernel, and the probing of idle peers to the protocol.
    pub keepalive_is_default: bool,
}

/// The limits on dialling one address.
#[derive(Clone, Copy, Debug)]
pub struct DialTimeouts {
    pub resolve: Duration,
    /// For each IP address, and for a proxy's answer.
    pub connect: Duration,
}

/// The `timeouts` of a `[[tunnel]]`.
#[derive(Clone, Copy, Debug)]
pub struct TunnelTimeouts {
    pub dial: DialTimeouts,
    /// For TLS, and for the hellos. A slow, lossy link can need most of it.
    pub handshake: Duration,
}

impl DialTimeouts {
    /// For a caller that retries or reports. By default, the resolver has time for three silent nameservers.
    pub fn new(configured: Option<Duration>) -> Self {
        let [resolve, connect] = [40, 10].map(|seconds| configured.unwrap_or(Duration::from_secs(seconds)));
        Self { resolve, connect }
    }
}

impl TunnelTimeouts {
    pub(super) fn resolve(value: &Value, is_listener: bool) -> Result<Self, Mistake> {
        let table = value.table()?;
        table.only(&["connect", "handshake"])?;
        if is_listener {
            refuse(&table, &["connect"], "on a tunnel that listens", "move it to the end that dials")?;
        }
        Ok(Self {
            dial: DialTimeouts::new(table.read("connect", Value::positive_duration)?),
            handshake: table
                .read("handshake", Value::positive_duration)?
                .unwrap_or(Self::default().handshake),
        })
    }
}

impl Default for TunnelTimeouts {
    fn default() -> Self {
        Self { dial: DialTimeouts::new(None), handshake: Duration::from_secs(20) }
    }
}

impl Timeouts {
    /// How long a client waits for one of the broker's IP addresses, or for a tunnel.
    pub fn get_connect_timeout(&self) -> Duration {
        self.connect.unwrap_or(DEFAULT_CONNECT_TIMEOUT)
    }

    pub fn get_dial_timeouts(&self) -> DialTimeouts {
        DialTimeouts { connect: self.get_connect_timeout(), ..DialTimeouts::new(self.connect) }
    }

    pub fn get_failover_delay(&self) -> Duration {
        self.connect.unwrap_or(DEFAULT_FAILOVER_DELAY)
    }

    /// A peer that decompresses can take in far more than its own reader has got through, and then
    /// only seems silent. If it is a zipwire, its clock sees the reader.
    pub(super) fn for_legs(decompresses: [bool; 2]) -> Self {
        Self { half_close: decompresses.map(|ahead| (!ahead).then_some(AS_LONG_AS_TCP)), ..Self::default() }
    }

    pub(super) fn resolve(value: &Value, defaults: Self) -> Result<Self, Mistake> {
        let table = value.table()?;
        table.only(&["connect", "handshake", "first_message", "half_close", "idle", "keepalive"])?;
        let or_off = Value::duration_or_off;
        let keepalive = table.read("keepalive", or_off)?;
        Ok(Self {
            connect: table.read("connect", Value::positive_duration)?,
            handshake: table.read("handshake", Value::positive_duration)?.unwrap_or(defaults.handshake),
            first_message: table.read("first_message", or_off)?.flatten(),
            half_close: table.read("half_close", or_off)?.map_or(defaults.half_close, |time| [time; 2]),
            idle: table.read("idle", or_off)?.flatten(),
            keepalive: keepalive.unwrap_or(defaults.keepalive).map(|time| time.max(SHORTEST_KEEPALIVE)),
            keepalive_is_default: keepalive.is_none(),
        })
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: None,
            handshake: Duration::from_secs(10),
            first_message: None,
            half_close: [Some(AS_LONG_AS_TCP); 2],
            idle: None,
            keepalive: Some(AS_LONG_AS_TCP),
            keepalive_is_default: true,
        }
    }
}
