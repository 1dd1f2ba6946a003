//! The Unix socket in the state directory, by which commands reach a running process. Each message is a
//! line of JSON.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::store::create_directory;
use super::{BillingMonth, SiteRow};

const SOCKET_NAME: &str = "control.sock";

/// A reload that trains a model takes seconds.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Reload,
    /// Load the CRL, and confirm that it has an entry for `name` with this date, in Unix time.
    ConfirmRevocation {
        name: String,
        time: u64,
    },
    ListSites {
        month: Option<BillingMonth>,
    },
    /// After `Done`, there is a `Message` for each payload until the command disconnects.
    Capture {
        service: String,
    },
    /// Let a new process bind the same addresses. Without `is_forced`, only a process that is draining agrees.
    ShareListeners {
        is_forced: bool,
    },
    /// It follows `ShareListeners`, once the new process is serving.
    Drain,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Done,
    Sites(Vec<SiteRow>),
    /// In base64.
    Message(String),
    Error(String),
    /// The process keeps its listeners to itself.
    Staying,
    /// The process is draining, and takes no more changes.
    Stopping,
}

/// Either end of one connection.
pub struct Channel(BufReader<UnixStream>);

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// `None` if no process is running with this state directory.
    pub async fn connect(directory: &Path) -> Result<Option<Self>> {
        let connect =
            async { UnixStream::connect(get_short_path(&File::open(directory)?, SOCKET_NAME)).await };
        match connect.await {
            Ok(stream) => Ok(Some(Self::new(stream))),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::NotADirectory
                ) =>
            {
                Ok(None)
            }
            Err(error) => {
                Err(error).with_context(|| format!("cannot reach the running zipwire through {directory:?}"))
            }
        }
    }

    pub fn get_peer_process_id(&self) -> Option<u32> {
        self.0.get_ref().peer_cred().ok()?.pid()?.try_into().ok()
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.write_all(&[serde_json::to_vec(message)?, vec![b'\n']].concat()).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).await?;
        if line.ends_with(b"\n") {
            Ok(serde_json::from_slice(&line)?)
        } else {
            Err(ErrorKind::UnexpectedEof.into())
        }
    }

    /// Sends `request`, and returns any response but an error.
    pub async fn call(&mut self, request: &Request) -> Result<Response> {
        let exchange = async {
            self.send(request).await?;
            timeout(RESPONSE_TIMEOUT, self.receive()).await?
        };
        match exchange.await.context(NoAnswer)? {
            Response::Error(cause) => bail!("{cause}"),
            response => Ok(response),
        }
    }
}

/// The process stopped, or is frozen.
#[derive(Debug, thiserror::Error)]
#[error("the running zipwire did not answer")]
pub struct NoAnswer;

/// One request, for a command that has no runtime. `None` if no process is running.
pub fn call(directory: &Path, request: &Request) -> Result<Option<Response>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match Channel::connect(directory).await? {
            Some(mut channel) => {
                Ok(Some(channel.call(request).await?)
                    .filter(|response| !matches!(response, Response::Stopping)))
            }
            None => Ok(None),
        }
    })
}

/// Replaces any earlier socket, with no moment at which there is none or another user could connect.
pub fn bind(directory: &Path) -> io::Result<UnixListener> {
    create_directory(directory)?;
    let (handle, temporary_name) = (File::open(directory)?, format!(".control-{:08x}", fastrand::u32(..)));
    let temporary = get_short_path(&handle, &temporary_name);
    let socket = tokio::net::UnixSocket::new_stream()?;
    socket.bind(&temporary)?;
    fs::set_permissions(&temporary, Permissions::from_mode(0o600))?;
    let listener = socket.listen(128)?;
    fs::rename(temporary, directory.join(SOCKET_NAME))?;
    Ok(listener)
}

/// A socket's address holds only 107 bytes, and the directory's own path can be longer.
fn get_short_path(directory: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()).into()
}
