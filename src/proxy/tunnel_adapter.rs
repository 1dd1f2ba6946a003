//! Ports and their clients, as a tunnel's runtime needs them.

use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;

use super::connection::{self, Arrival};
use super::probe::probe;
use super::service::{Admitted, Service};
use super::shared::Shared;
use crate::config::Port;
use crate::connection::Close;
use crate::net::proxy_header::Endpoints;
use crate::tunnel::runtime::{self, LocalFuture, TunnelHandle, TunnelStream};
use crate::workers::Workers;

pub struct TunnelClient {
    pub socket: TcpStream,
    pub admitted: Admitted,
    pub shared: Arc<Shared>,
}

impl runtime::Client for TunnelClient {
    fn get_port(&self) -> &Port {
        &self.admitted.port
    }

    fn serve(self: Box<Self>, tunnel: Rc<TunnelHandle>) -> LocalFuture {
        Box::pin(connection::serve(Arrival::Socket(self.socket, Some(tunnel)), self.admitted, self.shared))
    }

    fn reject(self: Box<Self>, close: &Close) {
        drop(self.admitted.record.meter(self.socket));
        self.admitted.record.close(close);
    }
}

pub struct OfferedService {
    pub service: Service,
    pub workers: Arc<Workers>,
    pub shared: Arc<Shared>,
}

impl runtime::Service for OfferedService {
    fn get_port(&self) -> &Arc<Port> {
        &self.service.port
    }

    fn serve(&self, stream: TunnelStream, client: Endpoints) -> Option<LocalFuture> {
        let admitted =
            self.service.admit(client, &self.workers).inspect_err(|close| stream.close(close)).ok()?;
        Some(Box::pin(connection::serve(Arrival::Tunnel(stream), admitted, self.shared.clone())))
    }

    /// As for a client, any one of the broker's addresses is enough.
    fn probe_broker(&self) -> LocalFuture<Result<(), String>> {
        let port = self.service.port.clone();
        Box::pin(async move {
            let mut causes = Vec::new();
            for address in port.addresses() {
                match probe(&port, address, &mut ()).await {
                    Ok(()) => return Ok(()),
                    Err(cause) => causes.push(format!("{address}: {cause}")),
                }
            }
            Err(causes.join("; "))
        })
    }
}
