//! Keeping repeated errors from flooding the log.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const LINES_PER_WINDOW: u64 = 50;
const WINDOW: Duration = Duration::from_secs(10);

/// When the current window began, and the errors in it.
#[derive(Default)]
pub struct Throttle(Mutex<Option<(Instant, u64)>>);

impl Throttle {
    /// Counts an error, and says whether to log it.
    pub fn admits(&self) -> bool {
        let mut window = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, errors) = window.get_or_insert_with(|| (Instant::now(), 0));
        *errors += 1;
        *errors <= LINES_PER_WINDOW
    }

    /// Ends the window if it is over, or is the last, and gives the number of errors that it left out.
    pub fn take_suppressed(&self, is_last: bool) -> Option<u64> {
        let mut window = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (_, errors) = window.take_if(|(start, _)| is_last || start.elapsed() >= WINDOW)?;
        errors.checked_sub(LINES_PER_WINDOW).filter(|count| *count > 0)
    }
}
