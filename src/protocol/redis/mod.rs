//! Redis, in RESP2 and RESP3. A message is one command, reply or push.

mod command;
mod exchange;
mod framer;
mod inline;
mod parts;
mod replconf;
mod resp;
mod snapshot;

use std::rc::Rc;

use self::exchange::Exchange;
use self::framer::Values;
use self::replconf::ReplconfFilter;
use super::{Envelope, Framer, Framing, Protocol, Scheme, Session, Side};

pub struct Redis;

impl Protocol for Redis {
    fn name(&self) -> &'static str {
        "redis"
    }

    fn get_schemes(&self) -> &'static [Scheme] {
        &[
            Scheme { name: "redis", default_port: 6379, has_tls: false },
            Scheme { name: "rediss", default_port: 6379, has_tls: true },
        ]
    }

    fn get_request_prefix(&self) -> Option<&'static [u8]> {
        Some(b"*1\r\n$4\r\nPI")
    }

    fn open(&self, framing: &Framing) -> Rc<dyn Session> {
        Rc::new(Connection { max_message: framing.max_message, exchange: Rc::default() })
    }

    /// Redis's own default for a command.
    fn default_max_message(&self) -> usize {
        1 << 30
    }
}

struct Connection {
    max_message: usize,
    exchange: Rc<Exchange>,
}

impl Session for Connection {
    fn framer(&self, source: Side) -> Box<dyn Framer> {
        let values = Values::new(source, self.max_message, self.exchange.clone());
        match source {
            Side::Client => Box::new(ReplconfFilter::new(values)),
            Side::Broker => Box::new(values),
        }
    }

    fn envelope(&self, source: Side) -> Envelope {
        Envelope::new(match source {
            Side::Client => parts::open_command,
            Side::Broker => parts::open_reply,
        })
    }
}
