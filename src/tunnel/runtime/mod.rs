//! Running tunnels on tokio: making links, and driving each tunnel and its streams on one thread.
//!
//! An [`Endpoint`] is one `[[tunnel]]` of the config. The proxy gives it each [`Client`] that needs a
//! tunnel and each [`Service`] that it offers, so nothing here depends on the proxy.

mod acceptor;
mod backoff;
mod certificate_status;
mod check;
mod client_queue;
mod connector;
mod cpu_budget;
mod driver;
mod endpoint;
mod error;
mod handle;
mod link_io;
mod management;
mod reconnect;
mod replica;
mod tasks;
mod unauthenticated;

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use self::acceptor::accept_link;
pub(crate) use self::check::CheckLink;
pub(crate) use self::endpoint::{Endpoint, Resources};
pub(crate) use self::handle::{TunnelHandle, TunnelStream};
pub(crate) use self::reconnect::keep_connected;
pub(crate) use self::unauthenticated::UnauthenticatedSockets;
use crate::config::Port;
use crate::connection::Close;
use crate::net::proxy_header::Endpoints;

/// A future that stays on its tunnel's thread.
pub(crate) type LocalFuture<T = ()> = Pin<Box<dyn Future<Output = T>>>;

/// An accepted connection whose broker is beyond a tunnel.
pub(crate) trait Client: Send {
    fn get_port(&self) -> &Port;

    /// Relays it through `tunnel`.
    fn serve(self: Box<Self>, tunnel: Rc<TunnelHandle>) -> LocalFuture;

    /// Resets it, and logs `close`.
    fn reject(self: Box<Self>, close: &Close);
}

/// A port that is offered to the other end.
pub(crate) trait Service: Send + Sync {
    fn get_port(&self) -> &Arc<Port>;

    /// Relays `stream` to the broker. Returns `None` if it has closed the stream instead.
    fn serve(&self, stream: TunnelStream, client: Endpoints) -> Option<LocalFuture>;

    /// Connects to the broker once. The error is for a person.
    fn probe_broker(&self) -> LocalFuture<Result<(), String>>;
}
