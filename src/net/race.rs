//! Staggered attempts, as in Happy Eyeballs (RFC 8305, 5).

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Starts each attempt `delay` after the previous one, or as soon as that has failed. Earlier attempts
/// continue. Returns the first success, or every error in the order of `attempts`.
pub async fn race<T, E>(
    attempts: Vec<impl Future<Output = Result<T, E>>>,
    delay: Duration,
) -> Result<T, Vec<E>> {
    let (mut waiting, mut timer) = (attempts.into_iter(), pin!(sleep(delay)));
    // Each is running, or has failed.
    let mut started: Vec<Result<_, E>> = Vec::from_iter(waiting.next().map(|first| Ok(Box::pin(first))));
    let success = poll_fn(|cx| {
        loop {
            for slot in &mut started {
                match slot.as_mut().map(|attempt| attempt.as_mut().poll(cx)) {
                    Ok(Poll::Ready(Ok(value))) => return Poll::Ready(Some(value)),
                    Ok(Poll::Ready(Err(error))) => *slot = Err(error),
                    _ => {}
                }
            }
            let is_next_due = started.last().is_none_or(Result::is_err) || timer.as_mut().poll(cx).is_ready();
            match is_next_due.then(|| waiting.next()).flatten() {
                Some(attempt) => started.push(Ok(Box::pin(attempt))),
                None if started.iter().all(Result::is_err) => return Poll::Ready(None),
                None => return Poll::Pending,
            }
            timer.as_mut().reset(Instant::now() + delay);
        }
    })
    .await;
    success.ok_or_else(|| started.into_iter().filter_map(Result::err).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each attempt is its duration in seconds, and whether it succeeds. Returns the result and its time.
    async fn run_race(attempts: &[(u64, bool)]) -> (Result<usize, Vec<usize>>, u64) {
        let attempts = attempts.iter().enumerate().map(|(index, &(seconds, succeeds))| async move {
            sleep(Duration::from_secs(seconds)).await;
            if succeeds { Ok(index) } else { Err(index) }
        });
        let start = Instant::now();
        (race(attempts.collect(), Duration::from_secs(10)).await, start.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_overlap_and_every_error_is_reported_in_order() {
        assert_eq!(run_race(&[(25, true), (25, true), (25, true)]).await, (Ok(0), 25));
        assert_eq!(run_race(&[(100, false), (1, false), (2, true)]).await, (Ok(2), 13));
        assert_eq!(run_race(&[(30, false), (1, false)]).await, (Err(vec![0, 1]), 30));
        assert_eq!(run_race(&[]).await, (Err(vec![]), 0));
    }
}
