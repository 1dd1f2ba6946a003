//! Billing months, in UTC.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use crate::clock;

/// It is named after the calendar month in which it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BillingMonth {
    year: i16,
    month: i8,
}

impl BillingMonth {
    pub fn containing(day: Date, reset_day: u8) -> Self {
        let month = Self::of_calendar(day);
        match day < month.get_start(reset_day) {
            true => Self::of_calendar(day.saturating_sub(1.month())),
            false => month,
        }
    }

    pub fn get_days(self, reset_day: u8) -> Range<Date> {
        let start = self.get_start(reset_day);
        start..Self::of_calendar(start.saturating_add(1.month())).get_start(reset_day)
    }

    fn of_calendar(day: Date) -> Self {
        Self { year: day.year(), month: day.month() }
    }

    /// In a month that is too short for `reset_day`, it is the last day.
    fn get_start(self, reset_day: u8) -> Date {
        let first = Date::new(self.year, self.month, 1).unwrap_or_default();
        first.saturating_add((reset_day.clamp(1, first.days_in_month() as u8) as i8 - 1).days())
    }
}

impl FromStr for BillingMonth {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        format!("{text}-01").parse().map(Self::of_calendar).map_err(|_| "use YYYY-MM, such as 2027-01")
    }
}

impl fmt::Display for BillingMonth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:02}", self.year, self.month)
    }
}

/// In seconds. It is 0 while the clock reads a time before 1970.
pub fn get_unix_seconds() -> i64 {
    clock::get_unix_time().map_or(0, |time| time.as_secs() as i64)
}

pub fn get_today() -> Date {
    TimeZone::UTC.to_datetime(Timestamp::from_second(get_unix_seconds()).unwrap_or_default()).date()
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn every_day_is_in_exactly_the_month_that_contains_it() {
        for reset_day in 1..=31 {
            for day in date(2027, 11, 1).series(1.day()).take(200) {
                let days = BillingMonth::containing(day, reset_day).get_days(reset_day);
                assert!(days.contains(&day), "{day} is outside {days:?}");
                assert_eq!(BillingMonth::containing(days.end, reset_day).get_days(reset_day).start, days.end);
            }
        }
    }

    #[test]
    fn a_short_month_resets_on_its_last_day() {
        let month: BillingMonth = "2027-01".parse().unwrap();
        assert_eq!(month.get_days(31), date(2027, 1, 31)..date(2027, 2, 28));
        assert_eq!(BillingMonth::containing(date(2027, 1, 14), 15).to_string(), "2026-12");
    }
}
