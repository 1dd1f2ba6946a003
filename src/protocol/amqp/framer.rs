//! Joining each channel's frames into messages. Only the head of a frame is ever held back, until
//! it shows whose the frame is.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;

use super::closing::ClosingHandshake;
use super::frame::{END, Frame, HEADER, Kind, MAX_HEAD, Method, frames};
use crate::protocol::{Ends, Error, Framer, Layout, Piece, Side, admit, take};

/// RabbitMQ's default for all of a connection's channels. Further messages lose their topics.
const MAX_PAUSED_TOPICS: usize = 2047;

/// Of the queues that a broker names, which are mostly for replies.
const GENERATED: &[u8] = b"amq.";

pub struct Channels {
    source: Side,
    max_message: usize,
    held: Vec<u8>,
    /// Of the frame that is passing.
    left: usize,
    has_end_mark: bool,
    /// The latest piece's message, and its channel.
    message: Message,
    channel: Rc<Cell<u16>>,
    /// That message is unfinished, and no other has come between.
    is_running: bool,
    paused: BTreeMap<u16, Message>,
    closing: Rc<ClosingHandshake>,
}

#[derive(Default)]
struct Message {
    method: Option<Method>,
    awaits: Awaits,
    body_size: usize,
    /// Noted when it is described, for later fragments.
    topic: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Awaits {
    #[default]
    Nothing,
    Header,
    Body(usize),
}

impl Awaits {
    fn is_met_by(self, kind: Kind) -> bool {
        matches!((self, kind), (Self::Header, Kind::ContentHeader { .. }) | (Self::Body(_), Kind::Body))
    }
}

impl Channels {
    pub fn new(
        source: Side,
        max_message: usize,
        channel: Rc<Cell<u16>>,
        closing: Rc<ClosingHandshake>,
    ) -> Self {
        Self {
            source,
            max_message,
            held: Vec::new(),
            left: 0,
            has_end_mark: false,
            message: Message::default(),
            channel,
            is_running: false,
            paused: BTreeMap::new(),
            closing,
        }
    }

    #[cold]
    fn parse_held(&self, input: &[u8]) -> Result<Option<Frame>, Error> {
        Frame::parse(&[&self.held, &input[..input.len().min(MAX_HEAD)]].concat())
    }

    /// Turns to the message that `frame` is from, unless something must be ended first.
    fn turn_to(&mut self, frame: Frame) -> Option<Ends> {
        if frame.channel != self.channel.get() {
            if mem::take(&mut self.is_running) {
                return Some(Ends::Fragment);
            }
            let mut latest =
                mem::replace(&mut self.message, self.paused.remove(&frame.channel).unwrap_or_default());
            if latest.awaits != Awaits::Nothing {
                if self.paused.len() >= MAX_PAUSED_TOPICS {
                    latest.topic = Vec::new();
                }
                self.paused.insert(self.channel.get(), latest);
            }
            self.channel.set(frame.channel);
        }
        if self.message.awaits == Awaits::Nothing {
            self.message = Message::default();
        } else if !self.message.awaits.is_met_by(frame.kind) {
            // A sender abandons content by sending something else on its channel (4.2.6).
            (self.message.awaits, self.is_running) = (Awaits::Nothing, false);
            return Some(Ends::Message);
        }
        None
    }

    #[inline(always)]
    fn begin(&mut self, frame: Frame) -> Result<(), Error> {
        admit(frame.size(), self.max_message)?;
        self.closing.record_frame(self.source, frame);
        let body = |left| if left == 0 { Awaits::Nothing } else { Awaits::Body(left) };
        match (frame.kind, self.message.awaits) {
            (Kind::Method(method), _) => {
                self.message.method = Some(method);
                if method.has_content() {
                    self.message.awaits = Awaits::Header;
                } else if matches!(method, Method::Close | Method::CloseOk) {
                    self.paused.clear();
                }
            }
            (Kind::ContentHeader { body_size }, Awaits::Header) => {
                admit(body_size, self.max_message)?;
                (self.message.body_size, self.message.awaits) = (body_size, body(body_size));
            }
            (Kind::Body, Awaits::Body(left)) => self.message.awaits = body(left.saturating_sub(frame.size())),
            // A frame out of place is for the peer to refuse.
            _ => {}
        }
        (self.left, self.has_end_mark, self.is_running) = (frame.len, frame.kind != Kind::Greeting, true);
        Ok(())
    }

    /// Takes the rest of this frame, and those of the same message that follow it.
    fn run(&mut self, input: &mut &[u8]) -> Result<Ends, Error> {
        loop {
            let bytes = take(input, self.left);
            self.left -= bytes.len();
            if self.left > 0 {
                return Ok(Ends::Nothing);
            }
            if self.has_end_mark && bytes.last() != Some(&END) {
                return Err(Error::Malformed("bad AMQP frame: it doesn't end where its size says"));
            }
            if self.message.awaits == Awaits::Nothing {
                self.is_running = false;
                return Ok(Ends::Message);
            }
            match Frame::parse(input) {
                Ok(Some(frame))
                    if frame.channel == self.channel.get() && self.message.awaits.is_met_by(frame.kind) =>
                {
                    self.begin(frame)?;
                }
                _ => return Ok(Ends::Nothing),
            }
        }
    }

    fn describe_method(&mut self, method: Method, start: &[u8], layout: &mut Layout) {
        layout.names.push(HEADER..HEADER + 4);
        let Some([exchange, key]) = method.route(start) else { return };
        layout.topic.extend(start[exchange.clone()].iter().chain(b"/").chain(&start[key.clone()]));
        let is_private = start[key.clone()].starts_with(GENERATED);
        layout.names.push(exchange.start - 1..if is_private { exchange.end } else { key.end });
        if self.message.awaits != Awaits::Nothing {
            self.message.topic.clone_from(&layout.topic);
        }
    }
}

impl Framer for Channels {
    fn next<'a>(&mut self, input: &mut &'a [u8]) -> Result<Piece<'a>, Error> {
        let all = *input;
        if self.left == 0 {
            let frame = if self.held.is_empty() { Frame::parse(input)? } else { self.parse_held(input)? };
            let Some(frame) = frame else {
                self.held.extend_from_slice(mem::take(input));
                return Ok(Piece::held_back());
            };
            if let Some(ends) = self.turn_to(frame) {
                return Ok(Piece::new(&[][..], ends));
            }
            self.begin(frame)?;
            self.left -= self.held.len();
        }
        let ends = self.run(input)?;
        let mut bytes = Cow::Borrowed(&all[..all.len() - input.len()]);
        if !self.held.is_empty() {
            bytes = [&mem::take(&mut self.held)[..], &bytes].concat().into();
        }
        Ok(Piece { bytes, ends, is_login: self.message.method == Some(Method::Login) })
    }

    fn at_boundary(&self) -> bool {
        self.left == 0
            && self.held.is_empty()
            && self.message.awaits == Awaits::Nothing
            && self.paused.is_empty()
    }

    fn describe(&mut self, start: &[u8], layout: &mut Layout) {
        let Some(method) = self.message.method.filter(|method| *method != Method::Login) else { return };
        layout.is_delivery = self.source == Side::Broker && matches!(method, Method::Deliver | Method::GetOk);
        for (kind, contents) in frames(start) {
            match kind {
                Kind::Method(_) => {
                    self.describe_method(method, &start[..contents.end.min(start.len())], layout)
                }
                _ if contents.start == HEADER => layout.topic.extend(&self.message.topic),
                _ => {}
            }
            // Between several body frames lie channel numbers, which differ between subscribers.
            if kind == Kind::Body && contents.len() == self.message.body_size {
                layout.length_field = contents.start - size_of::<u32>()..contents.start;
                layout.payload = Some(contents);
                break;
            }
        }
    }
}
