//! A compressing TCP proxy. docs/architecture.md is the map; each module here imports only from
//! those listed before it.

#[cfg(not(target_os = "linux"))]
compile_error!("zipwire runs on Linux: its close semantics rest on Linux's socket interface");

pub mod address;

pub mod buffer;

mod clock;

mod output;

mod sys;

mod workers;

pub mod json;

pub mod predict;

pub mod codec;

pub mod document;

pub mod protocol;

pub mod message;

pub mod pipeline;

pub mod tls;

pub mod config;

pub mod connection;

pub mod metrics;

pub mod profile;

pub mod net;

pub mod fleet;

pub mod tunnel;

pub mod proxy;

pub mod admin;

pub mod cli;
