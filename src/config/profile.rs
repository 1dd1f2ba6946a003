//! The `profile` table.

use std::path::PathBuf;
use std::time::Duration;

use crate::document::{Mistake, Value};
use crate::protocol::{self, Protocol};

#[derive(Clone, PartialEq)]
pub struct ProfileSettings {
    pub dir: PathBuf,
    pub every: Duration,
    pub keep: usize,
    /// The share of messages whose payloads are examined.
    pub sample: f64,
    pub values: bool,
}

impl ProfileSettings {
    pub(super) fn resolve(value: &Value, protocol: &dyn Protocol) -> Result<Self, Mistake> {
        let table = value.table()?;
        table.only(&["dir", "every", "keep", "sample", "values"])?;
        if !protocol.is_framed() {
            return Err(value.mistake(
                format!("`profile` needs to see messages, but this port's protocol is {}", protocol.name()),
                format!(
                    "set `protocol` to one of: {}",
                    protocol::names(|protocol| protocol.is_framed()).join(", ")
                ),
            ));
        }
        let every = |value: &Value| {
            Some(value.duration()?)
                .filter(|every| every.as_millis() >= 100)
                .ok_or_else(|| value.invalid("use \"100ms\" or more"))
        };
        Ok(Self {
            dir: table.require("dir", "dir = \"profiles\"")?.path()?,
            every: table.read("every", every)?.unwrap_or(Duration::from_secs(300)),
            keep: table.read("keep", |value| value.integer(1..=10_000_000))?.unwrap_or(2016),
            sample: table.read("sample", Value::fraction)?.unwrap_or(0.01),
            values: table.read("values", Value::boolean)?.unwrap_or(false),
        })
    }
}
