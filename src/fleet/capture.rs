//! Sampling a service's live messages, from the running process into a file.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::select;
use tokio::sync::mpsc;

use super::control::{Channel, Request, Response};
use crate::profile::Recorder;

/// The first message of a file in which each follows its length.
pub const FILE_MARKER: &[u8] = b"\0\0\0\x0fzipwire capture";

/// As much as `train` reads.
const MAX_TOTAL_LEN: usize = 32 << 20;

/// Messages that wait for the command. Each is at most 1 MiB, and usually tiny.
const QUEUE_LEN: usize = 1024;

/// The running process's end. It sends the payloads that `recorders` see, until the command disconnects.
pub fn send_messages(mut channel: Channel, recorders: Vec<Arc<Recorder>>) -> impl Future<Output = ()> {
    let (sender, mut receiver) = mpsc::channel(QUEUE_LEN);
    recorders.iter().for_each(|recorder| recorder.set_capture(Some(sender.clone())));
    async move {
        let mut responses = vec![Response::Done];
        'capture: loop {
            for response in responses.drain(..) {
                if channel.send(&response).await.is_err() {
                    break 'capture;
                }
            }
            let (envelope, message) = select! {
                Some(captured) = receiver.recv() => captured,
                _ = channel.receive::<Request>() => break,
            };
            // A malformed message has no more payloads.
            let _ = envelope.open(&message, |payload| {
                responses
                    .extend((!payload.is_empty()).then(|| Response::Message(BASE64_STANDARD.encode(payload))))
            });
        }
        recorders.iter().for_each(|recorder| recorder.set_capture(None));
    }
}

/// The command's end.
pub struct Capture {
    channel: Channel,
    pub messages: Vec<Vec<u8>>,
}

impl Capture {
    pub async fn start(state_directory: &Path, service: &str) -> Result<Self> {
        let channel = Channel::connect(state_directory).await?;
        let mut channel = channel
            .with_context(|| format!("no zipwire is running with the state directory {state_directory:?}"))?;
        channel.call(&Request::Capture { service: service.into() }).await?;
        Ok(Self { channel, messages: Vec::new() })
    }

    /// Returns early at as many bytes as `train` can use.
    pub async fn receive_messages(&mut self, count: usize) -> Result<()> {
        let mut total_len = 0;
        while self.messages.len() < count && total_len < MAX_TOTAL_LEN {
            let Ok(Response::Message(text)) = self.channel.receive().await else {
                bail!("the running zipwire has stopped")
            };
            total_len += self.messages.push_mut(BASE64_STANDARD.decode(text)?).len();
        }
        Ok(())
    }

    /// One message a line if all are lines of text, and otherwise each after its length.
    pub fn to_file_bytes(&self) -> Vec<u8> {
        let as_line = |message| {
            Some(str::from_utf8(message).ok()?.trim_end_matches(['\r', '\n']))
                .filter(|line| !line.contains(['\r', '\n', '\0']))
        };
        match self.messages.iter().map(|message| as_line(message)).collect::<Option<Vec<_>>>() {
            Some(lines) => lines.iter().flat_map(|line| [line, "\n"]).collect::<String>().into(),
            None => self.messages.iter().fold(FILE_MARKER.to_vec(), |mut bytes, message| {
                bytes.extend((message.len() as u32).to_be_bytes());
                bytes.extend(message);
                bytes
            }),
        }
    }
}
