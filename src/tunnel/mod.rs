//! Tunnels: many streams in one mutual-TLS link that survives being cut. docs/tunnel-format.md is
//! the specification.

#![warn(missing_docs, unreachable_pub)]

pub mod proto;
pub(crate) mod runtime;
pub mod simulation;
mod transport;
