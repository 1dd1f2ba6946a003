//! The dialler's retry loops: one keeps a tunnel available, and one resumes a tunnel that has lost its link.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::backoff::Backoff;
use super::connector::{Connector, HandshakeResult, Target};
use super::driver::{self, NewTunnel};
use super::endpoint::{Command, Endpoint, TunnelEntry};
use super::error::{ConnectError, ConnectErrors, HANDSHAKE_COST};
use crate::tls::Peer;
use crate::tunnel::proto::{Hello, create_tunnel_close};

const RESTART_DELAY: Duration = Duration::from_secs(5);

/// A listener that can't use the route token may be one of several, of which another has the tunnel.
const MAX_RESUME_ATTEMPTS: usize = 5;

/// What the dialler needs to resume one tunnel.
#[derive(Clone)]
pub(super) struct Session {
    pub(super) connector: Connector,
    /// Where the tunnel's latest link was made.
    last_target: Target,
}

/// Dials whenever no tunnel can take new streams or may yet be resumed, until `endpoint` is retired.
pub(crate) async fn keep_connected(endpoint: Arc<Endpoint>) {
    let supervise = async {
        // Without this, a panic in a library would leave the site offline until it restarts.
        while AbortOnDropHandle::new(tokio::spawn(create_tunnels(endpoint.clone()))).await.is_err() {
            sleep(RESTART_DELAY).await;
        }
    };
    endpoint.retired.run_until_cancelled(supervise).await;
}

async fn create_tunnels(endpoint: Arc<Endpoint>) {
    let mut tunnels = endpoint.tunnels.subscribe();
    loop {
        let _ =
            tunnels.wait_for(|tunnels| tunnels.iter().all(|tunnel| tunnel.is_draining.load(Relaxed))).await;
        if let Some(delay) = endpoint.short_links.compute_delay() {
            delay.wait(&endpoint, endpoint.dial_demand.notified(), false).await;
        }
        let mut backoff = Backoff::new();
        loop {
            let demand = endpoint.dial_demand.notified();
            let Some(connector) = endpoint.create_connector() else { return };
            let Err(errors) = create_tunnel(&endpoint, connector).await else { break };
            endpoint.report_dial_failure(&errors);
            backoff.compute_delay(errors.estimate_cost()).wait(&endpoint, demand, false).await;
            if endpoint.tunnels.borrow().iter().any(|tunnel| !tunnel.is_draining.load(Relaxed)) {
                break;
            }
        }
    }
}

async fn create_tunnel(endpoint: &Arc<Endpoint>, connector: Connector) -> Result<(), ConnectErrors> {
    let targets = Vec::from_iter(
        connector.addresses.iter().map(|address| Target { address: address.clone(), route: None }),
    );
    let Some(permit) = endpoint.resources.workers.acquire_permit() else {
        return Err(ConnectErrors(
            targets.into_iter().map(|target| (target.address, ConnectError::NoDescriptors)).collect(),
        ));
    };
    let create_hello = |peer: &Peer| Hello {
        id: generate_tunnel_id(),
        ..endpoint.create_hello(&connector.config.coding, peer)
    };
    let result = connector.connect_any(&targets, &create_hello).await?;
    spawn_driver(endpoint, result.request.id.clone(), connector, result, permit);
    Ok(())
}

/// Each hello has its own: raced addresses can lead to one listener, which creates a tunnel for each.
fn generate_tunnel_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

fn spawn_driver(
    endpoint: &Arc<Endpoint>,
    id: String,
    connector: Connector,
    result: HandshakeResult,
    permit: TaskTrackerToken,
) {
    let HandshakeResult { link, address, hello, parameters, .. } = result;
    let memory = endpoint.resources.memory.reserve_local(parameters.estimate_memory());
    let (config, last_target) = (connector.config.clone(), Target { address, route: hello.route.clone() });
    let session = Some(Session { connector, last_target });
    driver::spawn(endpoint, NewTunnel { id, config, link, hello, parameters, memory, permit, session });
}

impl Session {
    /// Dials until it has sent `tunnel` a new link, or an abort because the listener no longer has it.
    ///
    /// A listener without the tunnel creates a new one on the same link, which saves a handshake.
    pub(super) async fn resume(
        mut self,
        tunnel: Arc<TunnelEntry>,
        endpoint: Arc<Endpoint>,
        was_silent: bool,
    ) {
        if was_silent {
            self.connector.forget_sessions();
        }
        if let Some(delay) = endpoint.short_links.compute_delay() {
            let demand = endpoint.dial_demand.notified();
            delay.limit_for_success().wait(&endpoint, demand, tunnel.has_streams()).await;
        }
        // Another address may lead to the same replicas, so each is offered the token.
        let Target { address: last_address, route } = self.last_target.clone();
        let others = self.connector.addresses.iter().filter(|address| **address != last_address);
        let addresses = [&last_address].into_iter().chain(others);
        let mut targets = Vec::from_iter(
            addresses.map(|address| Target { address: address.clone(), route: route.clone() }),
        );
        let (mut backoff, mut miss_count, mut has_successor) = (Backoff::new(), 0, false);
        let command = loop {
            let demand = endpoint.dial_demand.notified();
            self.connector.update_trust(&endpoint.config.load());
            let needs_successor = !has_successor && !tunnel.is_draining.load(Relaxed);
            let fallback = needs_successor.then(|| endpoint.resources.workers.acquire_permit()).flatten();
            let create_hello = |peer: &Peer| Hello {
                id: tunnel.id.clone(),
                resume: true,
                fallback_id: fallback.is_some().then(generate_tunnel_id),
                ..endpoint.create_hello(&self.connector.config.coding, peer)
            };
            let result = match self.connector.connect_any(&targets, &create_hello).await {
                Ok(result) => result,
                Err(errors) => {
                    drop(fallback);
                    // Whether other addresses work is for the tunnel that takes new clients to report.
                    if needs_successor {
                        endpoint.report_dial_failure(&errors);
                    }
                    backoff
                        .compute_delay(errors.estimate_cost())
                        .wait(&endpoint, demand, tunnel.has_streams())
                        .await;
                    continue;
                }
            };
            if result.hello.resume && result.link.peer.name() == tunnel.peer.name() {
                self.last_target = Target { address: result.address, route: result.hello.route };
                break Command::Resume(result.link.into(), Some(self.into()));
            }
            let (address, is_unreachable) = (result.address.clone(), result.hello.replica_unreachable);
            let is_final = result.hello.route_resolved;
            let fallback_id = result.request.fallback_id.clone().filter(|id| *id == result.hello.id);
            if let Some((id, permit)) = fallback_id.zip(fallback) {
                spawn_driver(&endpoint, id, self.connector.clone(), result, permit);
                has_successor = true;
            }
            let may_exist_elsewhere = address != last_address || is_unreachable;
            miss_count += usize::from(!may_exist_elsewhere);
            if !may_exist_elsewhere
                && (is_final || miss_count == MAX_RESUME_ATTEMPTS || !tunnel.has_streams())
            {
                break Command::Abort(create_tunnel_close(
                    "the other end has restarted, or has timed the tunnel out",
                ));
            }
            if may_exist_elsewhere || has_successor {
                // New streams go to the listener that answered, while the old ones wait for their own.
                tunnel.send(Command::Drain);
                has_successor = true;
                targets.retain(|target| target.address != address || target.address == last_address);
            }
            if is_unreachable {
                backoff.compute_delay(HANDSHAKE_COST).wait(&endpoint, demand, tunnel.has_streams()).await;
            }
        };
        tunnel.send(command);
    }
}
