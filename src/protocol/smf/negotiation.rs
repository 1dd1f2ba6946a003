//! Solace's TLS port starts uncompressed, and the login agrees what follows. We play the broker's
//! part towards a TLS client, and the client's part towards a TLS broker.

use super::login::{self, Request};
use super::{TOTAL_LENGTH, is_client_control, opens_with_login};
use crate::codec::Codec;
use crate::protocol::Side::{Broker, Client};
use crate::protocol::preamble::{Heard, LegOutline, Listen, Preamble, Step};
use crate::protocol::{Error, be32};

pub struct Negotiation {
    client: LegOutline,
    /// The connection may be of another protocol, in which the broker speaks first.
    is_guess: bool,
    with_client: bool,
    with_broker: bool,
    /// While a login awaits its response: what the client asked for.
    pending: Option<Option<Request>>,
}

impl Negotiation {
    pub fn new([client, broker]: [LegOutline; 2]) -> Option<Self> {
        let with_broker = broker.has_tls && broker.codec == Some(Codec::Deflate);
        let negotiation = Self { client, is_guess: false, with_client: false, with_broker, pending: None };
        (client.has_tls || with_broker).then_some(negotiation)
    }

    /// For a connection that has yet to show its protocol.
    pub fn if_smf(legs: [LegOutline; 2]) -> Option<Self> {
        Self::new(legs).filter(|_| legs[0].has_tls).map(|known| Self {
            is_guess: true,
            with_broker: false,
            ..known
        })
    }

    fn begin(&mut self, with_client: bool) -> Vec<Step> {
        self.with_client = with_client;
        let sides =
            [(Client, with_client), (Broker, self.with_broker)].into_iter().filter(|(_, is_in)| *is_in);
        let mut steps: Vec<_> = sides.map(|(side, _)| Step::Compress(side, false)).collect();
        steps.extend((!steps.is_empty()).then_some(Step::Listen(Listen::Either)));
        steps
    }

    fn forward_login(&mut self, mut login: Vec<u8>) -> Result<Vec<Step>, Error> {
        let request = login::take_request(&mut login)?.filter(|_| self.with_client);
        if let Some(cause) = self.refusal(request).filter(|_| self.with_client) {
            let answer = Step::Send { to: Client, message: login::refusal(cause) };
            return Ok(vec![answer, Step::HangUp(Client), Step::Fail(Client, cause)]);
        }
        if self.with_broker {
            login::request_compression(&mut login)?;
        }
        let mut steps = vec![Step::Send { to: Broker, message: login }];
        if request.is_some() || self.with_broker {
            self.pending = Some(request);
            // The response decides how to decode whatever else the client sends.
            steps.push(Step::Listen(Listen::Broker));
        }
        Ok(steps)
    }

    fn refusal(&self, request: Option<Request>) -> Option<&'static str> {
        match (self.client.codec, request) {
            (Some(codec), _) if codec != Codec::Deflate => {
                Some("this port's compression is not deflate, which Solace clients need")
            }
            (None, Some(Request { compress: true, .. })) => Some("compression is not enabled on this port"),
            (_, Some(Request { downgrade: true, .. })) if !self.client.may_leave_tls => {
                Some("TLS downgrade is not allowed on this port (allow_downgrade)")
            }
            _ => None,
        }
    }

    fn switch(&self, request: Option<Request>, mut response: Vec<u8>) -> Result<Vec<Step>, Error> {
        if self.with_broker && !login::offers_compression(&response)? {
            let cause = "the broker does not offer compression under TLS: set compression = \"none\" on the broker leg";
            return Ok(vec![Step::Fail(Broker, cause)]);
        }
        if request.is_some() {
            login::offer_compression(&mut response)?;
        }
        let steps = [
            Some(Step::Send { to: Client, message: response }),
            self.with_broker.then_some(Step::Compress(Broker, true)),
            request.filter(|request| request.downgrade).map(|_| Step::LeaveTls(Client)),
            request.filter(|request| request.compress).map(|_| Step::Compress(Client, true)),
        ];
        Ok(steps.into_iter().flatten().collect())
    }
}

impl Preamble for Negotiation {
    fn advance(&mut self, heard: Heard) -> Result<Vec<Step>, Error> {
        let listen_on = || vec![Step::Listen(Listen::Opening { unless_broker_speaks: self.is_guess })];
        let (source, message) = match heard {
            Heard::Nothing if self.client.has_tls => return Ok(listen_on()),
            Heard::Opening(start) if let Some(is_login) = opens_with_login(start) => {
                return Ok(self.begin(is_login));
            }
            Heard::Opening(_) => return Ok(listen_on()),
            Heard::Nothing | Heard::NoOpening => return Ok(self.begin(false)),
            Heard::Message(source, message) => (source, message),
        };
        if is_client_control(&message) {
            if source == Client {
                return self.forward_login(message);
            }
            // A client that is refused may try again.
            if let Some(request) = self.pending.take()
                && login::response_code(&message) == Some(login::OK)
            {
                return self.switch(request, message);
            }
        }
        let listen = if self.pending.is_some() { Listen::Broker } else { Listen::Either };
        Ok(vec![Step::Send { to: source.other(), message }, Step::Listen(listen)])
    }

    fn admit(&self, start: &[u8]) -> Result<(), Error> {
        match be32(start, TOTAL_LENGTH) {
            Some(len) if len > login::MAX_LEN => {
                Err(Error::Malformed("an SMF login or its response is over 64 KiB"))
            }
            _ => Ok(()),
        }
    }
}
