//! One `[[tunnel]]` of the config, across reloads: the tunnels that it has now, and the services that it offers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::backoff::ShortLinkBackoff;
use super::client_queue::{ClientQueue, PendingClient};
use super::connector::{Connector, MssCache};
use super::error::ConnectErrors;
use super::management::Party;
use super::reconnect::Session;
use super::replica::ReplicaRouter;
use super::{Client, Service, UnauthenticatedSockets};
use crate::config::{self, Coding};
use crate::connection::Close;
use crate::fleet::Member;
use crate::metrics::{Meter, Site, TunnelStats};
use crate::tls::Peer;
use crate::tunnel::proto::{Hello, MemoryBudget, ServiceOffer};
use crate::tunnel::transport::Link;
use crate::workers::Workers;

/// What all endpoints of a process share.
#[derive(Clone)]
pub(crate) struct Resources {
    pub(crate) workers: Arc<Workers>,
    pub(crate) memory: Arc<MemoryBudget>,
    pub(crate) unauthenticated: Arc<UnauthenticatedSockets>,
}

pub(crate) struct Endpoint {
    pub(crate) name: String,
    pub(crate) stats: Arc<TunnelStats>,
    pub(crate) member: Member,
    pub(super) config: ArcSwap<config::Tunnel>,
    pub(super) resources: Resources,
    /// Oldest first. It is also marked as changed when one of them becomes usable or starts to drain.
    pub(super) tunnels: watch::Sender<Vec<Arc<TunnelEntry>>>,
    pub(super) client_queue: ClientQueue,
    /// Notified when a client starts to wait or the settings change, to end a backoff.
    pub(super) dial_demand: Notify,
    pub(super) short_links: ShortLinkBackoff,
    /// Cancelled when the process is stopping, or the config no longer has this `[[tunnel]]`.
    pub(super) retired: CancellationToken,
    pub(super) router: ReplicaRouter,
    services: ArcSwap<Vec<Arc<dyn Service>>>,
    mss_cache: Arc<MssCache>,
}

/// A tunnel, as other threads see it.
pub(super) struct TunnelEntry {
    pub(super) id: String,
    pub(super) peer: Arc<Peer>,
    pub(super) site: Arc<Site>,
    pub(super) commands: UnboundedSender<Command>,
    pub(super) is_draining: AtomicBool,
}

pub(super) enum Command {
    Serve(PendingClient),
    /// A new link, with the dialler's updated session.
    Resume(Box<Link>, Option<Box<Session>>),
    /// The settings or certificates may have changed.
    CheckConfig,
    /// New streams must use another tunnel.
    Drain,
    Abort(Close),
}

impl TunnelEntry {
    /// A tunnel that has ended ignores it.
    pub(super) fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    pub(super) fn has_streams(&self) -> bool {
        self.site.streams() > 0
    }
}

impl Endpoint {
    pub(crate) fn new(config: Arc<config::Tunnel>, member: Member, resources: Resources) -> Self {
        // A site pays for its failed attempts too.
        let meter = match &member {
            Member::Site(agent) => Meter::with_owner(agent.account.wire.clone()),
            Member::Hub(_) => Meter::default(),
        };
        Self {
            name: config.name.clone(),
            stats: TunnelStats::new(meter).into(),
            member,
            config: config.into(),
            resources,
            tunnels: watch::Sender::default(),
            client_queue: ClientQueue::default(),
            dial_demand: Notify::new(),
            short_links: ShortLinkBackoff::default(),
            retired: CancellationToken::new(),
            router: ReplicaRouter::new(),
            services: ArcSwap::default(),
            mss_cache: Arc::default(),
        }
    }

    pub(crate) fn get_config(&self) -> Arc<config::Tunnel> {
        self.config.load_full()
    }

    pub(crate) fn reconfigure(&self, config: Arc<config::Tunnel>, services: Vec<Arc<dyn Service>>) {
        self.services.store(services.into());
        self.config.store(config);
        self.check_tunnels();
    }

    /// Has every tunnel compare itself with the current settings and certificates.
    pub(crate) fn check_tunnels(&self) {
        self.tunnels.borrow().iter().for_each(|tunnel| tunnel.send(Command::CheckConfig));
        self.dial_demand.notify_waiters();
    }

    /// A tunnel can outlast the certificate that it was made with.
    pub(crate) fn check_expired_tunnels(&self) {
        let tunnels = self.tunnels.borrow();
        tunnels
            .iter()
            .filter(|tunnel| tunnel.peer.has_expired())
            .for_each(|tunnel| tunnel.send(Command::CheckConfig));
    }

    /// Its tunnels take no new streams, and end when their streams have.
    pub(crate) fn retire(&self) {
        self.retired.cancel();
        self.check_tunnels();
    }

    pub(crate) fn abort_tunnels(&self, close: &Close) {
        self.tunnels.borrow().iter().for_each(|tunnel| tunnel.send(Command::Abort(close.clone())));
    }

    /// Moves `client` to the thread of a tunnel that it can use, as soon as there is one.
    pub(crate) fn serve_client(self: &Arc<Self>, client: Box<dyn Client>) {
        self.route(PendingClient::new(client));
    }

    pub(super) fn route(self: &Arc<Self>, client: PendingClient) {
        if let Err(client) = self.try_route(client) {
            self.client_queue.push(client, self);
            self.dial_demand.notify_waiters();
        }
    }

    /// The newest tunnel is the most likely to be alive.
    pub(super) fn try_route(&self, client: PendingClient) -> Result<(), PendingClient> {
        let tunnels = self.tunnels.borrow();
        let tunnel = tunnels.iter().rfind(|tunnel| {
            tunnel.site.is_up()
                && !tunnel.is_draining.load(Relaxed)
                && client.get_required_peer().is_none_or(|name| tunnel.peer.names.contains(name))
        });
        match tunnel {
            // A driver leaves the list before it closes its channel, and reroutes what is left there.
            Some(tunnel) => tunnel.send(Command::Serve(client)),
            None => return Err(client),
        }
        Ok(())
    }

    /// Those that `peer` may use.
    pub(super) fn list_services(&self, peer: &Peer) -> Vec<Arc<dyn Service>> {
        self.services.load().iter().filter(|service| service.get_port().is_for(peer)).cloned().collect()
    }

    pub(super) fn find_service(&self, name: &str, peer: &Peer) -> Option<Arc<dyn Service>> {
        self.list_services(peer)
            .into_iter()
            .find(|service| service.get_port().name.eq_ignore_ascii_case(name))
    }

    pub(super) fn create_hello(&self, coding: &Coding, peer: &Peer) -> Hello {
        let create_offer = |service: Arc<dyn Service>| {
            let port = service.get_port();
            ServiceOffer { name: port.name.clone(), protocol: port.framing.protocol.name().into() }
        };
        Hello {
            services: self.list_services(peer).into_iter().map(create_offer).collect(),
            managed: self.config.load().managed.is_some(),
            settings: match &self.member {
                Member::Site(agent) => agent.get_settings_checksum(),
                Member::Hub(_) => None,
            },
            ..Hello::new(coding)
        }
    }

    /// `hello` is `peer`'s.
    pub(super) fn create_party(&self, peer: &Peer, hello: &Hello) -> Party {
        match self.member.clone() {
            Member::Hub(registry) => {
                Party::Hub { site: registry.get_site(peer.name()), registry, is_managed: hello.managed }
            }
            Member::Site(agent) => Party::Site(agent),
        }
    }

    /// `None` if this endpoint listens.
    pub(super) fn create_connector(&self) -> Option<Connector> {
        Connector::new(self.get_config(), self.stats.wire.clone(), self.mss_cache.clone())
    }

    pub(super) fn report_dial_failure(&self, errors: &ConnectErrors) {
        self.stats.note_trouble(&self.name, errors.to_string());
        self.client_queue.set_refusal(errors.get_refusal());
    }

    pub(super) fn report_link_up(&self) {
        self.stats.clear_trouble();
        self.client_queue.set_refusal(None);
    }
}
