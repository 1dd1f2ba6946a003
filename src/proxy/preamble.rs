//! Carrying out a protocol's [`Preamble`], before the pumps run.

use std::future::poll_fn;
use std::task::Poll;

use tokio::select;
use tokio::time::timeout;

use super::context::Context;
use super::pump::Pump;
use crate::connection::{Close, Event, Reason};
use crate::pipeline::Pipeline;
use crate::protocol::Side::{self, Broker, Client};
use crate::protocol::preamble::{Heard, Listen, Preamble, Step};

/// Leaves the pumps with the codecs that were agreed.
pub async fn run<'a>(context: &'a Context<'a>, pumps: [&mut Pump<'a>; 2]) -> Result<(), Event> {
    match context.session.preamble(Side::BOTH.map(|side| context.port.outline(side))) {
        Some(preamble) => Exchange { context, pumps, preamble, has_broker_ended: false }.run().await,
        None => Ok(()),
    }
}

struct Exchange<'p, 'a> {
    context: &'a Context<'a>,
    /// By source.
    pumps: [&'p mut Pump<'a>; 2],
    preamble: Box<dyn Preamble>,
    has_broker_ended: bool,
}

impl Exchange<'_, '_> {
    async fn run(mut self) -> Result<(), Event> {
        let (mut source, mut steps) = (Client, self.preamble.advance(Heard::Nothing));
        loop {
            let listen = self.take(steps.map_err(|error| abort(Reason::Framing, source, error))?).await?;
            source = match listen {
                None => return Ok(()),
                Some(Listen::Broker) => Broker,
                Some(Listen::Either) => self.next_to_speak().await?,
                Some(Listen::Opening { unless_broker_speaks }) => {
                    let heard = match self.client_opens(unless_broker_speaks).await? {
                        true => Heard::Opening(self.pumps[Client as usize].pipeline.input()),
                        false => Heard::NoOpening,
                    };
                    steps = self.preamble.advance(heard);
                    continue;
                }
            };
            let client = self.context.leg(Client);
            let message = select! {
                biased;
                message = self.receive(source) => message?,
                () = client.broken(), if source == Broker => return Err(abort(Reason::Reset, Client, "reset during the login")),
            };
            let Some(message) = message else { return Ok(()) };
            steps = self.preamble.advance(Heard::Message(source, message));
        }
    }

    async fn take(&mut self, steps: Vec<Step>) -> Result<Option<Listen>, Event> {
        for step in steps {
            match step {
                Step::Send { to, message } => self.send(to, &message).await?,
                Step::Compress(side, on) => {
                    let leg = self.context.port.leg(side);
                    self.pumps[side as usize].pipeline.set_decoding(leg.settings().filter(|_| on));
                    self.pumps[side.other() as usize]
                        .pipeline
                        .set_encoding(leg.encoding.as_ref().filter(|_| on));
                }
                Step::LeaveTls(side) => {
                    let Some(stream) = self.context.leg(side).stream() else { continue };
                    let left = timeout(self.context.port.timeouts.handshake, stream.leave_tls()).await;
                    left.map_err(|_| {
                        abort(Reason::Timeout, side, "no downgrade within `timeouts.handshake`")
                    })?
                    .map_err(|error| Event::Abort(Close::from_io(side, &error)))?;
                }
                Step::HangUp(side) => self.hang_up(side).await,
                Step::Fail(side, cause) => return Err(abort(Reason::Negotiation, side, cause)),
                Step::Listen(listen) => return Ok(Some(listen)),
            }
        }
        Ok(None)
    }

    /// Waits for more first bytes, and leaves them in their pipeline.
    async fn client_opens(&mut self, unless_broker_speaks: bool) -> Result<bool, Event> {
        loop {
            let ([up, down], hears_broker) =
                (&mut self.pumps, unless_broker_speaks && !self.has_broker_ended);
            let heard = poll_fn(|cx| match up.poll_receive(cx) {
                Poll::Ready(more) => Poll::Ready(more.map(|more| (Client, more))),
                _ if self.context.life().closing_pause(Client).is_some() => Poll::Ready(Ok((Client, false))),
                _ if hears_broker => down.poll_receive(cx).map_ok(|more| (Broker, more)),
                _ => Poll::Pending,
            });
            match heard.await? {
                // We can't yet know whether this client wants a trailer, and an empty stream needs none.
                (Broker, false) => {
                    self.has_broker_ended = true;
                    self.context.tell(Event::Finished(Broker));
                    self.hang_up(Client).await;
                    self.context.tell(Event::Written(Broker));
                }
                (source, more) => return Ok(source == Client && more),
            }
        }
    }

    async fn next_to_speak(&mut self) -> Result<Side, Event> {
        poll_fn(|cx| {
            for pump in &mut self.pumps {
                if pump.pipeline.has_work() || pump.poll_receive(cx)?.is_ready() {
                    return Poll::Ready(Ok(pump.source));
                }
            }
            Poll::Pending
        })
        .await
    }

    /// One whole message, or `None` at an orderly end, which the pump will then meet and pass on.
    async fn receive(&mut self, source: Side) -> Result<Option<Vec<u8>>, Event> {
        let (pump, mut message) = (&mut self.pumps[source as usize], Vec::new());
        while !pump.work(|pipeline| pipeline.divert(&mut message, |start| self.preamble.admit(start)))? {
            if !poll_fn(|cx| pump.poll_receive(cx)).await? {
                pump.work(Pipeline::end_input)?;
                return Ok(None);
            }
        }
        Ok(Some(message))
    }

    async fn send(&mut self, to: Side, message: &[u8]) -> Result<(), Event> {
        let pump = &mut self.pumps[to.other() as usize];
        pump.work(|pipeline| pipeline.insert_login(message))?;
        match pump.write().await {
            // The sink may have said why it left, and reading it finds both that and the reset.
            Err(Event::Lost(..)) => Ok(()),
            result => result,
        }
    }

    async fn hang_up(&mut self, side: Side) {
        let _ = self.context.leg(side).finish(self.pumps[side.other() as usize].pipeline.output()).await;
    }
}

fn abort(reason: Reason, side: Side, cause: impl ToString) -> Event {
    Event::Abort(Close::new(reason, side, cause))
}
