//! A new process taking over from an old one, with no moment at which neither listens.
//!
//! The old one lets its addresses be bound again. Once the new one serves, the old one drains.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::control::Client;
use crate::fleet::control::{Channel, Request, Response};

const OPTION: &str = "--take-over";

/// A start that was not asked to take over doesn't wait long for a frozen process.
const UNFORCED_TIMEOUT: Duration = Duration::from_secs(5);

/// The process that has the state directory's control socket.
pub(super) enum Predecessor {
    None,
    /// It keeps running, and keeps the control socket.
    Staying,
    /// It has shared its listeners.
    Leaving(Channel),
}

impl Predecessor {
    /// Without `is_forced`, only a process that is draining already is taken over.
    pub(super) async fn contact(state_directory: &Path, is_forced: bool) -> Result<Self> {
        let share = async {
            let Some(mut channel) = Channel::connect(state_directory).await? else { return Ok(Self::None) };
            let response = channel.call(&Request::ShareListeners { is_forced }).await?;
            anyhow::Ok(if matches!(response, Response::Done) {
                Self::Leaving(channel)
            } else {
                Self::Staying
            })
        };
        match is_forced {
            true => share.await.context("cannot take over"),
            // After an error, that process is exiting, or its directory is not ours to use.
            false => Ok(timeout(UNFORCED_TIMEOUT, share)
                .await
                .map_or(Self::Staying, |result| result.unwrap_or(Self::None))),
        }
    }

    pub(super) async fn request_drain(self) {
        if let Self::Leaving(mut channel) = self {
            match channel.call(&Request::Drain).await {
                Ok(_) => info!("took over from the earlier process"),
                Err(error) => {
                    warn!(cause = format!("{error:#}"), "the earlier process did not confirm that it drains")
                }
            }
        }
    }
}

/// The process that SIGUSR2 has started.
pub(super) struct Successor {
    pub(super) process_id: u32,
    waiter: JoinHandle<()>,
}

impl Successor {
    /// Runs the same command line again, so a binary that has been replaced is the one that starts.
    pub(super) fn spawn() -> Result<Self> {
        let mut arguments = std::env::args_os().filter(|argument| argument != OPTION);
        let program = arguments.next().context("the command line is empty")?;
        let child = Command::new(&program).args(arguments).arg(OPTION).spawn();
        let mut child = child.with_context(|| format!("cannot run {program:?}"))?;
        let process_id = child.id();
        let waiter = std::thread::spawn(move || {
            if let Ok(status) = child.wait() {
                error!(%status, "the new process has exited");
            }
        });
        Ok(Self { process_id, waiter })
    }

    pub(super) fn is_running(&self) -> bool {
        !self.waiter.is_finished()
    }
}

/// Lets only one process at a time take over.
#[derive(Default)]
pub(super) struct TakeoverLock(Weak<Client>);

impl TakeoverLock {
    /// It is held until `client` disconnects.
    pub(super) fn acquire(&mut self, client: &Arc<Client>) -> Result<()> {
        ensure!(self.0.strong_count() == 0, "another process is taking over already");
        self.0 = Arc::downgrade(client);
        Ok(())
    }
}
