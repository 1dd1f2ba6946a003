//! Running sites from the hub.

mod deploy;
mod invitations;
mod limits;
mod managed;
mod services;
mod state;
mod takeover;
