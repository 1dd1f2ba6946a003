//! The log, on standard error.

use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

/// Lines that may wait for a slow reader of the log. More are dropped, so that traffic never waits.
const BACKLOG: usize = 16_384;

/// How long an exit waits for the log's reader.
const LAST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub struct Log(WorkerGuard);

impl Log {
    /// Writes the waiting lines and runs `last_words`, but gives up on a reader that has stalled:
    /// by now no signal would end a blocked write.
    pub fn finish(self, last_words: impl FnOnce() + Send + 'static) {
        let (done, finished) = mpsc::channel();
        thread::spawn(move || {
            drop(self.0);
            last_words();
            done.send(())
        });
        let _ = finished.recv_timeout(LAST_WAIT);
    }
}

pub fn start(format: Format) -> Log {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(BACKLOG).thread_name("log").finish(io::stderr());
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(writer)
        .with_target(false)
        .with_ansi(false);
    match format {
        Format::Text => log.init(),
        Format::Json => log.json().flatten_event(true).init(),
    }
    Log(guard)
}
