//! The running process's end of the control socket.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::fleet::control::{Channel, Request, Response};
use crate::fleet::{Fleet, capture};
use crate::metrics::Status;
use crate::profile::Recorder;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// A request that only the process's main loop can answer.
pub(super) struct Command {
    pub(super) request: Request,
    pub(super) client: Arc<Client>,
    pub(super) reply: oneshot::Sender<Reply>,
}

/// It lasts as long as its connection.
pub(super) struct Client {
    pub(super) process_id: Option<u32>,
}

pub(super) enum Reply {
    Response(Response),
    /// Those of the ports to capture.
    Recorders(Vec<Arc<Recorder>>),
}

impl<E: Into<anyhow::Error>> From<Result<(), E>> for Reply {
    fn from(result: Result<(), E>) -> Self {
        Self::Response(
            result.map_or_else(|error| Response::Error(format!("{:#}", error.into())), |()| Response::Done),
        )
    }
}

pub(super) async fn accept_commands(
    listener: UnixListener,
    fleet: Arc<Fleet>,
    status: Arc<Status>,
    commands: mpsc::UnboundedSender<Command>,
) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve_channel(
                Channel::new(stream),
                fleet.clone(),
                status.clone(),
                commands.clone(),
            ))),
            Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

async fn serve_channel(
    mut channel: Channel,
    fleet: Arc<Fleet>,
    status: Arc<Status>,
    commands: mpsc::UnboundedSender<Command>,
) -> Option<()> {
    let client = Arc::new(Client { process_id: channel.get_peer_process_id() });
    loop {
        let reply = match channel.receive().await.ok()? {
            Request::ListSites { month } => {
                let (fleet, status) = (fleet.clone(), status.clone());
                let rows = spawn_blocking(move || {
                    status.read_tunnel_meters();
                    fleet.list_sites(month)
                })
                .await
                .ok()?;
                Reply::Response(rows.map_or_else(|error| Response::Error(error.to_string()), Response::Sites))
            }
            request => {
                let (reply, receiver) = oneshot::channel();
                commands.send(Command { request, client: client.clone(), reply }).ok()?;
                receiver.await.ok()?
            }
        };
        let response = match reply {
            Reply::Response(response) => response,
            Reply::Recorders(recorders) if recorders.iter().any(|recorder| recorder.is_capturing()) => {
                Response::Error("another capture of this service is in progress".into())
            }
            Reply::Recorders(recorders) => {
                capture::send_messages(channel, recorders).await;
                return None;
            }
        };
        channel.send(&response).await.ok()?;
    }
}
