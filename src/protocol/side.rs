//! The two ends of a connection.

use std::fmt;

/// One of a connection's two legs, and so also the direction of what comes from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Broker,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Client, Self::Broker];

    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Broker,
            Self::Broker => Self::Client,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Broker => "broker",
        }
    }

    /// The name of the direction that starts at this side.
    pub fn direction(self) -> &'static str {
        match self {
            Self::Client => "to_broker",
            Self::Broker => "to_client",
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
