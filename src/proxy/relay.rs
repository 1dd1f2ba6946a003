//! Running a connection's two pumps, until its life says that it is over.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;

use tokio::time::{Instant, sleep_until};
use tokio::{join, select};

use super::context::Context;
use super::preamble;
use super::pump::Pump;
use crate::connection::{Action, Close, Event, Flow};
use crate::protocol::Side;

/// A peer that is still reading may send this much, unaware that the other has gone.
const MORE_THAN_HEARTBEATS: usize = 64 << 10;

/// `interruptions` may tell the context of events from outside.
pub async fn run<'a>(context: &'a Context<'a>, interruptions: impl Future) -> Close {
    let work = async {
        let confirmation = context.record.confirm_remote_broker();
        join!(biased; interruptions, confirmation, directions(context), watch(context, Side::Client), watch(context, Side::Broker));
        pending().await
    };
    // Last, so that it sees whatever the others have just told.
    select! {
        biased;
        close = work => close,
        close = supervise(context) => close,
    }
}

async fn directions<'a>(context: &'a Context<'a>) {
    let [mut up, mut down] = Side::BOTH.map(|source| Box::new(Pump::new(context, source)));
    select! {
        biased;
        () = context.until(|life| Side::BOTH.iter().any(|&source| life.flow(source) == Flow::Abandoned)) => {}
        // Boxed, since it needs more room than all that follows it.
        result = Box::pin(preamble::run(context, [&mut up, &mut down])) => {
            result.unwrap_or_else(|stop| context.tell(match stop {
                // It has written all that it passed on, and the pumps are in no state to go on.
                Event::Cut(_, close) => Event::Abort(close),
                stop => stop,
            }));
        }
    }
    join!(biased; direction(context, up), direction(context, down));
}

async fn direction<'a>(context: &'a Context<'a>, mut pump: Box<Pump<'a>>) {
    let source = pump.source;
    let relay = async move {
        select! {
            biased;
            () = context.until(|life| life.flow(source) == Flow::Abandoned) => {}
            () = pump.run() => {}
        }
        drop(pump);
        context.claim(source).release();
    };
    // A peer that is blocked in sending would never get on with reading.
    let discard = async {
        context.until(|life| life.discards(source)).await;
        if context.leg(source).discard_input(MORE_THAN_HEARTBEATS).await {
            context.tell(Event::Discarded(source));
            context.leg(source).discard_input(usize::MAX).await;
        }
    };
    join!(biased; relay, discard);
}

async fn watch(context: &Context<'_>, side: Side) {
    context.leg(side).broken().await;
    context.tell(Event::Gone(side));
}

async fn supervise(context: &Context<'_>) -> Close {
    let (mut timer, mut is_set) = (pin!(sleep_until(Instant::now())), false);
    poll_fn(|cx| {
        if !context.needs_review() && (!is_set || timer.as_mut().poll(cx).is_pending()) {
            return Poll::Pending;
        }
        let next = loop {
            match context.review() {
                Action::Wait(next) => break next,
                Action::Reset(side, close) => context.leg(side).reset(&close),
                Action::End(close) => return Poll::Ready(close),
            }
        };
        is_set = next.is_some();
        next.into_iter().for_each(|next| timer.as_mut().reset(next.into()));
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
