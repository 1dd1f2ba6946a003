//! A running proxy: its main loop, and the signals and commands that it answers.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::select;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info, warn};

use super::control::{Client, Command, Reply, accept_commands};
use super::takeover::{Predecessor, Successor, TakeoverLock};
use crate::admin::Admin;
use crate::cli::signals::StopSignals;
use crate::config::Config;
use crate::document::read_text;
use crate::fleet::control::{self, Request, Response};
use crate::fleet::{Fleet, service};
use crate::metrics::Status;
use crate::proxy::Server;
use crate::sys::{self, ByteAccounting};
use crate::{clock, net};

/// How soon a changed certificate is served, and freed memory leaves the process.
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(2);

/// The most usage that a crash loses.
const SAVE_INTERVAL: Duration = Duration::from_secs(30);

/// With no tunnel, the kernel's count of a socket's packets need only be read before it wraps around.
const METER_INTERVAL: Duration = Duration::from_secs(600);

/// A hub can't make a site rebuild its config, or write to its disk, more often.
const MIN_CHANGE_INTERVAL: Duration = Duration::from_secs(1);

type Loader = Arc<dyn Fn() -> Result<Config> + Send + Sync>;

pub struct Process {
    server: Server,
    fleet: Arc<Fleet>,
    /// The config without what hubs supply.
    file: Config,
    admin: Option<Admin>,
    hangup: Signal,
    upgrade: Signal,
    stop: StopSignals,
    commands: UnboundedReceiver<Command>,
    /// `None` once the control socket is open, or can't be.
    command_sender: Option<UnboundedSender<Command>>,
    control_task: Option<AbortOnDropHandle<()>>,
    successor: Option<Successor>,
    takeover_lock: TakeoverLock,
}

impl Process {
    pub async fn start(file: Config, take_over: bool) -> Result<Self> {
        let (hangup, upgrade, stop) =
            (signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?, StopSignals::new()?);
        ensure!(
            file.uses_state() || !take_over,
            "--take-over needs a config with a tunnel, or with `state_directory`"
        );
        let predecessor = match file.uses_state() {
            true => Predecessor::contact(&file.state_directory, take_over).await?,
            false => Predecessor::None,
        };
        let (is_takeover, is_second) =
            (matches!(predecessor, Predecessor::Leaving(_)), matches!(predecessor, Predecessor::Staying));
        if take_over && !is_takeover {
            warn!(directory = ?file.state_directory, "no zipwire answered, so none is taken over: one of release 0.2 must be stopped first");
        }
        if is_second {
            warn!(directory = ?file.state_directory, "another zipwire has this state directory, and gets the commands: to replace it, add --take-over");
        }
        let fleet = Arc::new(Fleet::new(&file.state_directory));
        let config = prepare_config(&fleet, &file)?;
        let admin = bind_admin(&config, None, is_takeover)?;
        let server = Server::start(config, fleet.clone(), is_takeover)?;
        let admin = admin
            .map(|(listen, socket)| Admin::start(listen, socket, server.status().clone(), fleet.clone()));
        log_machine_limits();
        let (sender, commands) = mpsc::unbounded_channel();
        let command_sender = (!is_second).then_some(sender);
        let mut process = Self {
            server,
            fleet,
            file,
            admin,
            hangup,
            upgrade,
            stop,
            commands,
            command_sender,
            control_task: None,
            successor: None,
            takeover_lock: TakeoverLock::default(),
        };
        process.open_control_socket();
        predecessor.request_drain().await;
        info!(version = %env!("CARGO_PKG_VERSION"), "ready");
        notify(&[NotifyState::Ready]);
        Ok(process)
    }

    pub fn status(&self) -> &Arc<Status> {
        self.server.status()
    }

    pub async fn serve(mut self, load: impl Fn() -> Result<Config> + Send + Sync + 'static) -> Result<()> {
        let (load, signals): (Loader, _) = (Arc::new(load), self.fleet.signals.clone());
        let _saver = AbortOnDropHandle::new(tokio::spawn(save_periodically(
            self.fleet.clone(),
            self.status().clone(),
        )));
        let (mut maintenance, mut next_change) = (interval(MAINTENANCE_INTERVAL), Instant::now());
        maintenance.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // A command may have edited the file while this process was starting, and told an earlier one or none.
        let (text, path) = &*self.file.source.clone();
        if self.file.uses_state() && path.is_file() && read_text(path).is_ok_and(|current| current != *text) {
            let _ = self.reload(load.clone()).await;
        }
        loop {
            select! {
                _ = maintenance.tick() => self.server.maintain(),
                _ = self.hangup.recv() => drop(self.reload(load.clone()).await),
                _ = self.upgrade.recv() => self.start_successor(),
                () = async { sleep_until(next_change).await; signals.config_changed.notified().await } => {
                    self.apply_hub_settings().await;
                    next_change = Instant::now() + MIN_CHANGE_INTERVAL;
                }
                Some(Command { request, client, reply }) = self.commands.recv() => {
                    let is_drain = matches!(request, Request::Drain);
                    let _ = reply.send(self.handle_request(request, &client, &load).await);
                    if is_drain {
                        break;
                    }
                }
                () = self.stop.next() => {
                    notify(&[NotifyState::Stopping]);
                    break;
                }
            }
        }
        self.drain().await;
        Ok(())
    }

    async fn drain(self) {
        let Self {
            server,
            fleet,
            mut admin,
            mut stop,
            mut commands,
            mut takeover_lock,
            control_task: _control_task,
            ..
        } = self;
        let (status, mut drain) = (server.status().clone(), pin!(server.drain()));
        let is_drained = loop {
            select! {
                biased;
                () = &mut drain => break true,
                () = stop.next() => break false,
                Some(Command { request, client, reply }) = commands.recv() => {
                    let _ = reply.send(match request {
                        Request::ShareListeners { .. } => {
                            let share = || admin.iter().try_for_each(|admin| net::share(&admin.socket));
                            takeover_lock.acquire(&client).and_then(|()| Ok(share()?)).into()
                        }
                        Request::Drain => {
                            admin = None;
                            Reply::Response(Response::Done)
                        }
                        _ => Reply::Response(Response::Stopping),
                    });
                }
            }
        };
        save_state(fleet, status).await;
        match is_drained {
            true => info!("stopped"),
            false => warn!("stopped by a second signal; open connections are reset"),
        }
    }

    async fn handle_request(&mut self, request: Request, client: &Arc<Client>, load: &Loader) -> Reply {
        match request {
            Request::Reload => self.reload(load.clone()).await.into(),
            Request::ConfirmRevocation { name, time } => self.confirm_revocation(&name, time).into(),
            Request::Capture { service } => {
                self.find_recorders(&service).unwrap_or_else(|error| Reply::from(Err(error)))
            }
            Request::ShareListeners { is_forced: false } => Reply::Response(Response::Staying),
            Request::ShareListeners { is_forced: true } => {
                if let Err(error) = self.takeover_lock.acquire(client) {
                    return Err(error).into();
                }
                save_state(self.fleet.clone(), self.status().clone()).await;
                self.server
                    .share_listeners()
                    .and(self.admin.iter().try_for_each(|admin| net::share(&admin.socket)))
                    .into()
            }
            Request::Drain => {
                info!(process_id = client.process_id, "a new process has taken over");
                self.admin = None;
                // systemd must follow the new process before this one exits.
                if let Some(id) = client
                    .process_id
                    .filter(|id| self.successor.as_ref().is_some_and(|own| own.process_id == *id))
                {
                    notify(&[NotifyState::MainPid(id)]);
                }
                Reply::Response(Response::Done)
            }
            Request::ListSites { .. } => Err(anyhow!("the control task answers this request")).into(),
        }
    }

    fn confirm_revocation(&mut self, name: &str, time: u64) -> Result<()> {
        self.server.maintain();
        let acceptors =
            self.fleet.get_registries().into_iter().filter_map(|registry| registry.get_acceptor());
        let is_loaded =
            acceptors.into_iter().any(|acceptor| acceptor.get_revocation_time(name) == Some(time));
        ensure!(
            is_loaded,
            "it has not loaded that CRL: see its log, and that its user can read `client_crl`"
        );
        Ok(())
    }

    fn find_recorders(&self, name: &str) -> Result<Reply> {
        let all_ports = &self.server.config().ports;
        let ports = Vec::from_iter(service::find_ports(all_ports, name));
        let known = Vec::from_iter(all_ports.iter().map(|port| &port.name));
        let protocol = ports
            .first()
            .with_context(|| format!("no service is named {name:?}: the running hub has {known:?}"))?
            .framing
            .protocol;
        ensure!(
            protocol.is_framed() || protocol.guesses(),
            "{name:?} has the protocol {}, which shows neither messages nor logins",
            protocol.name()
        );
        Ok(Reply::Recorders(ports.iter().filter_map(|port| self.server.get_recorder(&port.name)).collect()))
    }

    fn start_successor(&mut self) {
        let result = match self.control_task {
            _ if self.successor.as_ref().is_some_and(Successor::is_running) => {
                Err(anyhow!("one is starting already"))
            }
            Some(_) => Successor::spawn(),
            None => Err(anyhow!(
                "this process has no control socket: set `state_directory` to a writable directory"
            )),
        };
        match result {
            Ok(successor) => {
                info!(process_id = successor.process_id, "starting a new process to take over");
                self.successor = Some(successor);
            }
            Err(error) => error!(cause = format!("{error:#}"), "cannot start a new process"),
        }
    }

    fn open_control_socket(&mut self) {
        let Some(sender) = self.command_sender.take_if(|_| self.file.uses_state()) else { return };
        match control::bind(self.fleet.get_directory()) {
            Ok(listener) => {
                let task = accept_commands(listener, self.fleet.clone(), self.status().clone(), sender);
                self.control_task = Some(AbortOnDropHandle::new(tokio::spawn(task)));
            }
            // A site takes no commands, and has said already what it can't keep.
            Err(_) if self.fleet.get_registries().is_empty() => {}
            Err(error) => {
                warn!(directory = ?self.fleet.get_directory(), %error, "commands cannot reach this process, so send it SIGHUP after a change")
            }
        }
    }

    async fn reload(&mut self, load: Loader) -> Result<()> {
        if let Ok(now) = NotifyState::monotonic_usec_now() {
            notify(&[NotifyState::Reloading, now]);
        }
        let result =
            self.load_config(move || load()).await.and_then(|(file, config)| self.apply_file(file, config));
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        self.server.status().note_reload(error.clone());
        match error {
            None => info!("reloaded"),
            Some(cause) => error!(cause, "reload failed, and changed nothing"),
        }
        notify(&[NotifyState::Ready]);
        result
    }

    /// It uses the file as it was last loaded, which a person may be editing.
    async fn apply_hub_settings(&mut self) {
        let file = self.file.clone();
        match self.load_config(|| Ok(file)).await.and_then(|(_, config)| Ok(self.server.reload(config)?)) {
            Ok(()) => info!("applied the hub's settings"),
            Err(error) => error!(cause = format!("{error:#}"), "cannot apply the hub's settings"),
        }
    }

    /// Returns the file's config and the one to serve. That takes a while, and this thread accepts the clients.
    async fn load_config(
        &self,
        load: impl FnOnce() -> Result<Config> + Send + 'static,
    ) -> Result<(Config, Config)> {
        let fleet = self.fleet.clone();
        spawn_blocking(move || {
            load().and_then(|file| prepare_config(&fleet, &file).map(|config| (file, config)))
        })
        .await?
    }

    fn apply_file(&mut self, file: Config, config: Config) -> Result<()> {
        let serving = self.server.config();
        config.ports.iter().try_for_each(|port| port.check_dates(&serving.ports))?;
        config.tunnels.iter().try_for_each(|tunnel| tunnel.check_dates(&serving.tunnels))?;
        let has_new_admin = config.admin != self.admin.as_ref().map(|admin| admin.listen);
        let admin = has_new_admin.then(|| bind_admin(&config, self.admin.as_ref(), false)).transpose()?;
        self.server.reload(config)?;
        if let Some(admin) = admin {
            self.admin = admin.map(|(listen, socket)| {
                Admin::start(listen, socket, self.status().clone(), self.fleet.clone())
            });
        }
        if file.state_directory != self.fleet.get_directory() {
            warn!("`state_directory` changes only at a restart");
        }
        self.file = file;
        self.open_control_socket();
        Ok(())
    }
}

/// It also trains the models, so that no thread that relays has to.
fn prepare_config(fleet: &Fleet, file: &Config) -> Result<Config> {
    let config = fleet.prepare_config(file)?;
    for tunnel in &config.tunnels {
        tunnel.coding.get_models();
    }
    Ok(config)
}

async fn save_periodically(fleet: Arc<Fleet>, status: Arc<Status>) {
    loop {
        let interval = if status.tunnels.load().is_empty() { METER_INTERVAL } else { SAVE_INTERVAL };
        let _ = timeout(interval, fleet.signals.save_requested.notified()).await;
        save_state(fleet.clone(), status.clone()).await;
        sleep(MIN_CHANGE_INTERVAL).await;
    }
}

async fn save_state(fleet: Arc<Fleet>, status: Arc<Status>) {
    let _ = spawn_blocking(move || {
        status.read_meters();
        fleet.synchronize();
    })
    .await;
}

fn log_machine_limits() {
    if let Err(error) = clock::get_unix_time() {
        warn!(cause = error.to_string(), "cannot verify certificates");
    }
    match sys::get_byte_accounting() {
        ByteAccounting::Complete => {}
        ByteAccounting::WithoutRetransmissions => {
            info!("IP byte counts omit retransmitted data: TCP_INFO reports it from Linux 4.19")
        }
        ByteAccounting::Unavailable => {
            warn!("IP byte counts, savings and quotas are unavailable: TCP_INFO reports them from Linux 4.2")
        }
    }
}

fn bind_admin(
    config: &Config,
    outgoing: Option<&Admin>,
    is_takeover: bool,
) -> Result<Option<(SocketAddr, TcpListener)>> {
    let Some(listen) = config.admin else { return Ok(None) };
    Ok(Some((listen, net::bind(listen, outgoing.map(|admin| &*admin.socket).as_slice(), is_takeover)?)))
}

/// Tells systemd, if it is listening.
fn notify(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        warn!(%error, "cannot notify systemd");
    }
}
