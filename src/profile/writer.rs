//! The thread that examines a port's samples, and writes a file for each period.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::file::{EXTENSION, Period};
use super::recorder::{Queued, Recorder, Samples};
use crate::clock;
use crate::config::ProfileSettings;
use crate::protocol::Side;

/// The queue is polled, so that a sample costs the relay no wake-up.
const POLL: Duration = Duration::from_millis(20);

/// Relay threads come first when cores are short.
const NICENESS: i32 = 10;

/// How long a writer that has been stopped goes on with its queue, before it drops the rest.
const LAST_SAMPLES: Duration = Duration::from_secs(2);

pub struct Writer {
    /// `None` once it has been stopped.
    pub settings: Option<ProfileSettings>,
    recorder: Arc<Recorder>,
    deadline: Arc<OnceLock<Instant>>,
    thread: JoinHandle<()>,
}

impl Writer {
    /// It takes over the queue when `predecessor`, which must have been stopped, has finished.
    pub fn start(
        settings: &ProfileSettings,
        port: &str,
        listen: SocketAddr,
        recorder: Arc<Recorder>,
        predecessor: Option<Self>,
    ) -> io::Result<Self> {
        let deadline = Arc::<OnceLock<Instant>>::default();
        let work = Work {
            settings: settings.clone(),
            prefix: file_prefix(port, listen),
            recorder: recorder.clone(),
            period: new_period(port),
            period_start: Instant::now(),
            deadline: deadline.clone(),
        };
        let thread = thread::Builder::new().name("profile".into()).spawn(|| {
            let _ = predecessor.map(|writer| writer.thread.join());
            work.run();
        })?;
        recorder.set_rate(Some(settings.sample));
        Ok(Self { settings: Some(settings.clone()), recorder, deadline, thread })
    }

    /// Turns profiling off, and has the unfinished period written. It waits for nothing.
    pub fn stop(&mut self) {
        if self.settings.take().is_some() {
            self.recorder.set_rate(None);
            self.recorder.send(Queued::Stop);
            self.deadline.get_or_init(|| Instant::now() + LAST_SAMPLES);
            self.thread.thread().unpark();
        }
    }

    pub fn has_finished(&self) -> bool {
        self.thread.is_finished()
    }
}

struct Work {
    settings: ProfileSettings,
    prefix: String,
    recorder: Arc<Recorder>,
    period: Period,
    period_start: Instant,
    deadline: Arc<OnceLock<Instant>>,
}

impl Work {
    fn run(mut self) {
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        self.report(self.make_folder());
        // Periods follow the clock, so that those of replicas line up.
        let every = self.settings.every.as_millis() as u64;
        let mut current = now() / every;
        loop {
            match self.recorder.receive() {
                Some(Queued::Samples(samples)) => self.examine(&samples),
                Some(Queued::Stop) => return self.end_period(),
                None => thread::park_timeout(POLL),
            }
            if now() / every != current {
                current = now() / every;
                self.end_period();
            }
        }
    }

    fn examine(&mut self, samples: &Samples) {
        let (summary, mut start) = (&mut self.period.directions[samples.source as usize], 0);
        for &(envelope, end) in &samples.messages {
            if self.deadline.get().is_some_and(|deadline| Instant::now() > *deadline) {
                summary.counts.dropped += 1;
            } else {
                summary.add_message(envelope, &samples.bytes[start..end], self.settings.values);
            }
            start = end;
        }
    }

    /// If the file can't be written, the period runs on, and nothing is lost if the next one can.
    fn end_period(&mut self) {
        for source in Side::BOTH {
            self.recorder.from(source).move_into(&mut self.period.directions[source as usize]);
        }
        if self.period.start == 0 {
            // The clock may have been set since, and the period must not span the decades between.
            self.period.start = now().saturating_sub(self.period_start.elapsed().as_millis() as u64);
        }
        self.period.end = now().max(self.period.start);
        let written = self.write().and_then(|()| {
            self.period = new_period(&self.period.port);
            self.period_start = Instant::now();
            self.prune()
        });
        self.report(written);
    }

    fn make_folder(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.settings.dir)
    }

    fn write(&self) -> io::Result<()> {
        self.make_folder()?;
        let start = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(self.period.start));
        let name = format!(
            "{}{}-{:08x}.{EXTENSION}",
            self.prefix,
            start.to_string().replace(['-', ':'], ""),
            self.period.id as u32
        );
        // A temporary file has mode 0600.
        let mut file = tempfile::Builder::new().prefix(".zipwire-").tempfile_in(&self.settings.dir)?;
        file.write_all(&self.period.to_bytes()?)?;
        file.as_file().sync_all()?;
        file.persist(self.settings.dir.join(name))?;
        Ok(())
    }

    fn prune(&self) -> io::Result<()> {
        let names =
            fs::read_dir(&self.settings.dir)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let mut ours: Vec<_> =
            names.filter(|name| name.starts_with(&self.prefix) && name.ends_with(EXTENSION)).collect();
        ours.sort();
        ours.iter()
            .rev()
            .skip(self.settings.keep)
            .try_for_each(|name| fs::remove_file(self.settings.dir.join(name)))
    }

    fn report(&self, result: io::Result<()>) {
        if let Err(error) = result {
            tracing::warn!(port = self.period.port, dir = ?self.settings.dir, cause = error.to_string(), "cannot write profiles");
        }
    }
}

/// The same after a restart, and different for each replica that could share the folder.
fn file_prefix(port: &str, listen: SocketAddr) -> String {
    let readable: String =
        port.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let replica = format!("{} {listen} {port}", rustix::system::uname().nodename().to_string_lossy());
    format!("{readable}-{:08x}-", crc32c::crc32c(replica.as_bytes()))
}

fn new_period(port: &str) -> Period {
    Period { id: fastrand::u64(..), port: port.into(), start: now(), end: 0, directions: Default::default() }
}

/// Unix time in milliseconds, or 0 before 1970.
fn now() -> u64 {
    clock::get_unix_time().unwrap_or_default().as_millis() as u64
}
