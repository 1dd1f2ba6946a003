//! The statistics of one JSON field.

use std::hash::{Hash, Hasher};

use datasketches::common::{NonNanFloat, SearchCriteria};
use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use datasketches::hll::{HllSketch, HllType, HllUnion};
use datasketches::kll::KllSketch;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::summary::add;

/// A standard error of 0.8% in distinct counts, for 8 KiB in a file.
const DISTINCT_BITS: u8 = 14;
/// An error of about 0.9% in a quantile's rank.
const QUANTILE_ACCURACY: u16 = 400;
const FREQUENT_SLOTS: usize = 256;
const MAX_VALUE_KEPT: usize = 100;
/// Weeks of values, at the most that one thread can examine.
const MAX_PER_FILE: u64 = 1 << 44;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    /// Empty, or too deep to open. Others appear as the fields inside them.
    Array,
    Object,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Null, Self::Boolean, Self::Number, Self::String, Self::Array, Self::Object];

    pub fn name(self) -> &'static str {
        ["null", "boolean", "number", "string", "array", "object"][self as usize]
    }
}

#[derive(Serialize, Deserialize)]
pub struct Field {
    /// Of its keys, values and the punctuation between them.
    pub bytes: u64,
    by_kind: [u64; 6],
    sum: f64,
    /// The sum of squared differences from the mean.
    spread: f64,
    distinct: Stored<HllUnion>,
    numbers: Stored<KllSketch<NonNanFloat<f64>>>,
    frequent: Option<Stored<FrequentItemsSketch<String>>>,
}

impl Field {
    pub(super) fn new(keeps_values: bool) -> Self {
        const VALID: &str = "the sizes are constants within range";
        Self {
            bytes: 0,
            by_kind: [0; 6],
            sum: 0.0,
            spread: 0.0,
            distinct: Stored(HllUnion::new(DISTINCT_BITS).expect(VALID)),
            numbers: Stored(KllSketch::new(QUANTILE_ACCURACY).expect(VALID)),
            frequent: keeps_values.then(|| Stored(FrequentItemsSketch::new(FREQUENT_SLOTS).expect(VALID))),
        }
    }

    /// `text` is the value as JSON, or for a string its contents.
    pub(super) fn add(&mut self, kind: Kind, text: &str, bytes: usize) {
        self.bytes += bytes as u64;
        self.by_kind[kind as usize] += 1;
        if kind == Kind::Null {
            return;
        }
        let number = (kind == Kind::Number)
            .then(|| text.parse::<f64>().ok().filter(|number| number.is_finite()))
            .flatten();
        match number {
            // 1.5 and 1.50 are one value, but long ids differ in digits that a float drops.
            Some(number) if number.abs() < 1e15 => {
                self.distinct.0.update_value(Identity(kind, &(number + 0.0).to_le_bytes()))
            }
            _ => self.distinct.0.update_value(Identity(kind, text.as_bytes())),
        }
        if let Some(Ok(number)) = number.map(NonNanFloat::<f64>::new) {
            self.combine(1.0, *number, 0.0);
            self.numbers.0.update(number);
        }
        if let Some(Stored(frequent)) = &mut self.frequent {
            frequent.update_ref(&text[..text.floor_char_boundary(MAX_VALUE_KEPT)]);
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        add(&mut self.bytes, other.bytes);
        self.by_kind.iter_mut().zip(other.by_kind).for_each(|(ours, theirs)| add(ours, theirs));
        self.combine(other.numbers.0.total_weight() as f64, other.sum, other.spread);
        self.numbers.0.merge(&other.numbers.0);
        self.distinct.0.update(&other.distinct.0.to_sketch(HllType::Hll8));
        match (&mut self.frequent, other.frequent) {
            (Some(ours), Some(theirs)) => ours.0.merge(&theirs.0),
            (ours @ None, theirs) => *ours = theirs,
            (Some(_), None) => {}
        }
    }

    /// The sketches panic if their weights overflow, so a file may claim no more than is possible.
    pub(super) fn is_plausible(&self) -> bool {
        let frequent = self
            .frequent
            .as_ref()
            .map_or(0, |Stored(sketch)| sketch.total_weight().max(sketch.maximum_error()));
        frequent.max(self.numbers.0.total_weight()) <= self.count().min(MAX_PER_FILE)
    }

    /// Adds the moments of `count` more numbers, in a way that stays accurate far from zero.
    fn combine(&mut self, count: f64, sum: f64, spread: f64) {
        if let Some(mean) = self.mean().filter(|_| count > 0.0) {
            let ours = self.numbers.0.total_weight() as f64;
            self.spread += (sum / count - mean).powi(2) * ours * count / (ours + count);
        }
        self.sum += sum;
        self.spread += spread;
    }

    pub fn of_kind(&self, kind: Kind) -> u64 {
        self.by_kind[kind as usize]
    }

    pub fn nulls(&self) -> u64 {
        self.of_kind(Kind::Null)
    }

    /// Of the values that are not null.
    pub fn count(&self) -> u64 {
        self.by_kind[1..].iter().fold(0, |sum, count| sum.saturating_add(*count))
    }

    pub fn distinct(&self) -> u64 {
        (self.distinct.0.estimate().round() as u64).min(self.count())
    }

    pub fn min(&self) -> Option<f64> {
        self.numbers.0.min_item().map(|number| **number)
    }

    pub fn max(&self) -> Option<f64> {
        self.numbers.0.max_item().map(|number| **number)
    }

    pub fn mean(&self) -> Option<f64> {
        (!self.numbers.0.is_empty()).then(|| self.sum / self.numbers.0.total_weight() as f64)
    }

    /// The sample standard deviation.
    pub fn deviation(&self) -> Option<f64> {
        (!self.numbers.0.is_empty())
            .then(|| (self.spread / (self.numbers.0.total_weight() - 1).max(1) as f64).sqrt())
    }

    pub fn quantile(&self, rank: f64) -> Option<f64> {
        self.numbers.0.quantile(rank, SearchCriteria::Inclusive).ok()?.map(|number| *number)
    }

    /// Values that are certainly common, most frequent first, each with a count that it has at least.
    pub fn frequent(&self) -> Option<Vec<(String, u64)>> {
        let rows = self.frequent.as_ref()?.0.frequent_items(ErrorType::NoFalsePositives);
        let mut rows: Vec<_> = rows.iter().map(|row| (row.item().clone(), row.lower_bound())).collect();
        rows.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        rows.truncate(10);
        Some(rows)
    }
}

/// Hashes as exactly these bytes. The standard library's own forms may change, and files must merge.
struct Identity<'a>(Kind, &'a [u8]);

impl Hash for Identity<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&[self.0 as u8]);
        state.write(self.1);
    }
}

/// A sketch, which a file holds in DataSketches' own binary form.
struct Stored<S>(S);

macro_rules! stored {
    ($sketch:ty, $write:expr, $read:expr) => {
        impl Serialize for Stored<$sketch> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_bytes(&$write(&self.0))
            }
        }

        impl<'de> Deserialize<'de> for Stored<$sketch> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $read(<&[u8]>::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
            }
        }
    };
}

stored!(KllSketch<NonNanFloat<f64>>, KllSketch::serialize, KllSketch::deserialize);
stored!(FrequentItemsSketch<String>, FrequentItemsSketch::serialize, FrequentItemsSketch::deserialize);
stored!(HllUnion, |union: &HllUnion| union.serialize(HllType::Hll4), read_union);

fn read_union(bytes: &[u8]) -> Result<HllUnion, datasketches::error::Error> {
    let mut union = HllUnion::new(DISTINCT_BITS)?;
    union.update(&HllSketch::deserialize(bytes)?);
    Ok(union)
}
