//! Which JSON fields cost most after compression: what the bill loses when their values are taken out.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;

use crate::json;

/// Each takes a run of its own, so only those with the most plain bytes are tried.
const TRIED: usize = 10;
const NAMED: usize = 5;

/// A smaller part of the bill is not worth naming.
const LEAST_SHARE: f64 = 0.01;

/// Keys and their shares of `cost`, the largest first.
pub fn dearest(payloads: &[&[u8]], cost: impl Fn(&[Vec<u8>]) -> Result<f64>) -> Result<Vec<(String, f64)>> {
    let mut sizes = BTreeMap::<&[u8], usize>::new();
    for (key, value) in payloads.iter().flat_map(|payload| values(payload)) {
        *sizes.entry(key).or_default() += value.len();
    }
    let mut sizes = Vec::from_iter(sizes);
    sizes.sort_by_key(|(_, size)| Reverse(*size));
    let cost_without = |key| cost(&Vec::from_iter(payloads.iter().map(|payload| without(payload, key))));
    let (whole, mut shares) = (cost_without(None)?, Vec::new());
    for (key, _) in sizes.into_iter().take(TRIED) {
        shares.push((String::from_utf8_lossy(key).into_owned(), 1.0 - cost_without(Some(key))? / whole));
    }
    shares.retain(|(_, share)| *share >= LEAST_SHARE);
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    shares.truncate(NAMED);
    Ok(shares)
}

/// Each key, at any depth, and what lies between it and the next.
fn values(payload: &[u8]) -> Vec<(&[u8], Range<usize>)> {
    let mut keys = Vec::new();
    json::find_keys(payload, |key| keys.push(key));
    let last = payload.iter().rposition(|byte| !b"\"]} ".contains(byte)).map_or(0, |at| at + 1);
    let ends = keys.iter().skip(1).map(|key| key.start).chain([last]);
    let value = |(key, end): (&Range<usize>, usize)| {
        let before_colon = payload[key.clone()].rsplitn(2, |byte| *byte == b':').nth(1)?;
        Some((before_colon.rsplit(|byte| *byte == b'"').nth(1)?, key.end..end.max(key.end)))
    };
    keys.iter().zip(ends).filter_map(value).collect()
}

/// Values become `0`, so that what is around them is still found to be JSON.
fn without(payload: &[u8], unwanted: Option<&[u8]>) -> Vec<u8> {
    let (mut rest, mut from) = (Vec::new(), 0);
    for (key, value) in values(payload) {
        if Some(key) == unwanted && !value.is_empty() {
            rest.extend(&payload[from..value.start]);
            rest.push(b'0');
            from = value.end;
        }
    }
    rest.extend(&payload[from..]);
    rest
}
