//! AMQP 0-9-1. A message is a frame, or a method with its content header and body. The frames of
//! several channels may be interleaved, and then each run of a message's frames is a fragment.

mod closing;
mod frame;
mod framer;

use std::cell::Cell;
use std::rc::Rc;

use self::closing::{CLOSE_OK_LEN, ClosingHandshake};
use self::frame::{Kind, frames};
use self::framer::Channels;
use super::{Each, Envelope, Framer, Framing, Protocol, Scheme, Session, Side, Sighting, Unopened};

pub struct Amqp;

impl Protocol for Amqp {
    fn name(&self) -> &'static str {
        "amqp"
    }

    fn get_schemes(&self) -> &'static [Scheme] {
        &[
            Scheme { name: "amqp", default_port: 5672, has_tls: false },
            Scheme { name: "amqps", default_port: 5671, has_tls: true },
        ]
    }

    fn get_request_prefix(&self) -> Option<&'static [u8]> {
        Some(b"AMQP\0\0\x09")
    }

    fn open(&self, framing: &Framing) -> Rc<dyn Session> {
        Rc::new(Connection {
            max_message: framing.max_message,
            channels: Default::default(),
            closing: Rc::default(),
        })
    }

    /// The most that RabbitMQ can be set to take.
    fn default_max_message(&self) -> usize {
        512 << 20
    }

    fn recognise(&self, start: &[u8]) -> Option<Sighting> {
        start.starts_with(b"AMQP").then_some(Sighting { what: "uncompressed AMQP", remedy: None })
    }
}

struct Connection {
    max_message: usize,
    /// Of each direction's latest piece.
    channels: [Rc<Cell<u16>>; 2],
    closing: Rc<ClosingHandshake>,
}

impl Session for Connection {
    fn framer(&self, source: Side) -> Box<dyn Framer> {
        let channel = self.channels[source as usize].clone();
        Box::new(Channels::new(source, self.max_message, channel, self.closing.clone()))
    }

    fn envelope(&self, _: Side) -> Envelope {
        Envelope::new(open)
    }

    fn channel(&self, source: Side) -> u16 {
        self.channels[source as usize].get()
    }

    fn get_final_message_len(&self) -> Option<usize> {
        self.closing.is_complete().then_some(CLOSE_OK_LEN)
    }
}

fn open(message: &[u8], _: i16, each: Each) -> Result<(), Unopened> {
    let mut frames = frames(message);
    if !matches!(frames.next(), Some((Kind::Method(method), _)) if method.has_content()) {
        return Ok(());
    }
    let Some((Kind::ContentHeader { body_size }, _)) = frames.next() else { return Err(Unopened::Malformed) };
    let body = frames.filter_map(|(_, contents)| message.get(contents)).collect::<Vec<_>>().concat();
    (body.len() == body_size).then(|| each(&body)).ok_or(Unopened::Malformed)
}
