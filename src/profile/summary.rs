//! What is known about one direction's messages. Summaries merge, and their counts stay exact.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::field::Field;

/// Twenty files' worth of different fields. Keys that are really data would fill any memory.
const MAX_MERGED_FIELDS: usize = 20_000;

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub sizes: Sizes,
    pub counts: Counts,
    pub fields: HashMap<String, Field>,
}

impl Summary {
    pub fn merge(&mut self, other: Self) {
        self.sizes.merge(&other.sizes);
        self.counts.merge(&other.counts);
        for (path, field) in other.fields {
            if let Some(ours) = self.fields.get_mut(&path) {
                ours.merge(field);
            } else if self.fields.len() < MAX_MERGED_FIELDS {
                self.fields.insert(path, field);
            } else {
                add(&mut self.counts.past_field_cap, field.count() + field.nulls());
            }
        }
    }
}

/// Of every message, sampled or not.
#[derive(Default, Serialize, Deserialize)]
pub struct Sizes {
    pub bytes: u64,
    /// Entry `n` counts sizes from 2^n up to 2^(n+1). The last has no upper end.
    pub by_power: [u64; 32],
}

impl Sizes {
    pub fn add(&mut self, size: usize) {
        self.bytes += size as u64;
        self.by_power[size.max(1).ilog2().min(31) as usize] += 1;
    }

    pub fn messages(&self) -> u64 {
        self.by_power.iter().fold(0, |sum, count| sum.saturating_add(*count))
    }

    pub fn merge(&mut self, other: &Self) {
        add(&mut self.bytes, other.bytes);
        self.by_power.iter_mut().zip(other.by_power).for_each(|(ours, theirs)| add(ours, theirs));
    }
}

/// What became of the sample.
#[derive(Default, Serialize, Deserialize)]
pub struct Counts {
    /// Messages that were examined.
    pub sampled: u64,
    /// Messages that were chosen, but found the queue full.
    pub dropped: u64,
    /// Messages that were chosen, but are too large or expand too far.
    pub past_size_cap: u64,
    /// Messages whose envelope could not be read.
    pub unreadable: u64,
    pub json_payloads: u64,
    pub json_bytes: u64,
    pub other_payloads: u64,
    pub other_bytes: u64,
    /// Values that got no field of their own.
    pub past_field_cap: u64,
    /// Objects and arrays that were too deep to open.
    pub past_depth_cap: u64,
}

impl Counts {
    fn merge(&mut self, other: &Self) {
        add(&mut self.sampled, other.sampled);
        add(&mut self.dropped, other.dropped);
        add(&mut self.past_size_cap, other.past_size_cap);
        add(&mut self.unreadable, other.unreadable);
        add(&mut self.json_payloads, other.json_payloads);
        add(&mut self.json_bytes, other.json_bytes);
        add(&mut self.other_payloads, other.other_payloads);
        add(&mut self.other_bytes, other.other_bytes);
        add(&mut self.past_field_cap, other.past_field_cap);
        add(&mut self.past_depth_cap, other.past_depth_cap);
    }
}

/// Files come from anywhere, so their numbers may be anything.
pub fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}
