//! The part of profiling that runs on the relay's path: count each message, and copy a few.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::recorder::{Queued, Recorder, Samples};
use super::summary::Sizes;
use crate::message::OPENING_MESSAGE_COUNT;
use crate::pipeline::Observer;
use crate::protocol::{Ends, Piece, Session, Side};

pub const MAX_SAMPLE: usize = 1 << 20;

pub struct Tap {
    recorder: Arc<Recorder>,
    session: Rc<dyn Session>,
    source: Side,
    random: fastrand::Rng,
    /// How many more messages a capture leaves out, in case they are logins that the protocol doesn't mark.
    opening_count: u8,
    /// Of the message in progress.
    len: usize,
    treatment: Treatment,
    /// Gathered during a step, so that shared counters are touched once for many messages.
    sizes: Sizes,
    samples: Option<Samples>,
    /// By channel, the messages whose next fragments are awaited.
    paused: BTreeMap<u16, Paused>,
}

struct Paused {
    len: usize,
    treatment: Treatment,
    sample: Option<Box<Samples>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Treatment {
    Ignore,
    Count,
    Sample,
    /// It is collected for a capture, and not for the profile.
    Capture,
}

impl Treatment {
    fn collects(self) -> bool {
        matches!(self, Self::Sample | Self::Capture)
    }
}

impl Tap {
    pub fn new(recorder: Arc<Recorder>, session: Rc<dyn Session>, source: Side, marks_logins: bool) -> Self {
        Self {
            recorder,
            session,
            source,
            random: fastrand::Rng::new(),
            opening_count: if marks_logins { 0 } else { OPENING_MESSAGE_COUNT },
            len: 0,
            treatment: Treatment::Ignore,
            sizes: Sizes::default(),
            samples: None,
            paused: BTreeMap::new(),
        }
    }

    /// Begins a message, or takes up the one that this fragment is from.
    fn begin(&mut self) {
        if !self.paused.is_empty()
            && let Some(paused) = self.paused.remove(&self.session.channel(self.source))
        {
            (self.len, self.treatment) = (paused.len, paused.treatment);
            if let Some(sample) = paused.sample {
                self.send_whole_samples();
                self.samples = Some(*sample);
            }
            return;
        }
        self.treatment = match self.recorder.rate() {
            Some(rate) if self.random.f64() < rate => Treatment::Sample,
            _ if self.recorder.is_capturing() => Treatment::Capture,
            Some(_) => Treatment::Count,
            None => Treatment::Ignore,
        };
    }

    fn pause(&mut self) {
        let sample = self.samples.take_if(|_| self.treatment.collects()).map(Box::new);
        let paused = Paused { len: self.len, treatment: self.treatment, sample };
        self.paused.insert(self.session.channel(self.source), paused);
    }

    fn sample(&mut self, piece: &Piece) {
        if piece.bytes.len() == self.len && piece.ends != Ends::Message {
            // A message that is still arriving must not keep whole ones waiting.
            self.send_whole_samples();
        }
        let samples = self.samples.get_or_insert_with(|| self.recorder.new_samples(self.source));
        let counters = self.recorder.from(self.source);
        let is_sampled = self.treatment == Treatment::Sample;
        let is_finished = if piece.is_login {
            true
        } else if self.len > MAX_SAMPLE {
            counters.past_size_cap.add(is_sampled.into());
            true
        } else if !samples.extend(&piece.bytes) {
            counters.dropped.add(is_sampled.into());
            true
        } else if piece.ends == Ends::Message {
            let envelope = self.session.envelope(self.source);
            if self.opening_count == 0 {
                self.recorder.capture(envelope, &samples.bytes[samples.whole_len()..]);
            }
            samples.messages.extend(is_sampled.then_some((envelope, samples.bytes.len())));
            true
        } else {
            false
        };
        if is_finished {
            samples.bytes.truncate(samples.whole_len());
            self.treatment =
                if self.recorder.rate().is_some() { Treatment::Count } else { Treatment::Ignore };
        }
    }

    fn send_whole_samples(&mut self) {
        if let Some(samples) = self.samples.take().filter(|samples| !samples.messages.is_empty()) {
            self.recorder.send(Queued::Samples(samples));
        }
    }
}

impl Observer for Tap {
    fn observe(&mut self, piece: &Piece) {
        if piece.ends == Ends::Read || piece.bytes.is_empty() && piece.ends == Ends::Nothing {
            return;
        }
        if self.len == 0 {
            self.begin();
        }
        self.len += piece.bytes.len();
        if self.len == 0 {
            self.treatment = Treatment::Ignore;
        } else if self.treatment.collects() {
            self.sample(piece);
        }
        match piece.ends {
            Ends::Nothing | Ends::Read => return,
            Ends::Fragment => self.pause(),
            Ends::Message if self.treatment == Treatment::Ignore => {}
            Ends::Message => self.sizes.add(self.len),
        }
        self.opening_count = self.opening_count.saturating_sub(1);
        (self.len, self.treatment) = (0, Treatment::Ignore);
    }

    fn publish(&mut self) {
        if self.sizes.bytes > 0 {
            self.recorder.from(self.source).count(&std::mem::take(&mut self.sizes));
        }
        if !self.treatment.collects() {
            self.send_whole_samples();
        }
    }
}
