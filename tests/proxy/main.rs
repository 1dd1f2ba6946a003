//! The real binary, over real sockets.

mod access;
mod admin;
mod certificates;
mod check;
mod closing;
mod commands;
mod config;
mod damage;
mod dictionaries;
mod drain;
mod files;
mod fragments;
mod kafka;
mod memory;
mod names;
mod neighbours;
mod pair;
mod profiles;
mod relay;
mod reload;
mod smf;
mod support;
mod survival;
mod timeouts;
mod tls;
mod tunnel;
