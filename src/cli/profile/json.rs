//! `--json`

use serde_json::{Map, Value, json};

use super::{Merged, timestamp};
use crate::profile::{Field, Kind};

pub fn render(merged: &Merged) -> String {
    let sizes = &merged.summary.sizes;
    let mut value = json!({
        "ports": merged.ports,
        "files": merged.spans.len(),
        "messages": sizes.messages(),
        "bytes": sizes.bytes,
        "periods": merged.spans.iter().map(|span| {
            json!({ "start": timestamp(span.start), "end": timestamp(span.end), "messages": span.messages, "bytes": span.bytes })
        }).collect::<Value>(),
        "sizes": sizes.by_power.iter().enumerate().filter(|(_, count)| **count > 0).map(|(power, count)| {
            json!({ "min": 1u64 << power, "max": (2u64 << power) - 1, "messages": count })
        }).collect::<Value>(),
        "fields": merged.summary.fields.iter().map(|(path, stats)| (path.clone(), field(stats))).collect::<Map<_, _>>(),
    });
    if let (Value::Object(all), Value::Object(counts)) = (&mut value, json!(merged.summary.counts)) {
        all.extend(counts);
    }
    // JSON allows these controls in a string, but a terminal obeys them.
    let escape = |c: char| {
        if ('\u{7f}'..='\u{9f}').contains(&c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }
    };
    format!("{value:#}").chars().map(escape).collect()
}

fn field(field: &Field) -> Value {
    let kinds = Kind::ALL.into_iter().filter(|kind| field.of_kind(*kind) > 0);
    let mut value = json!({
        "count": field.count(),
        "nulls": field.nulls(),
        "types": kinds.map(|kind| (kind.name().into(), field.of_kind(kind).into())).collect::<Map<_, _>>(),
        "distinct": field.distinct(),
        "bytes": field.bytes,
        "min": field.min(),
        "max": field.max(),
        "mean": field.mean(),
        "stddev": field.deviation(),
    });
    for percent in [1, 5, 25, 50, 75, 90, 95, 99] {
        value[format!("p{percent}")] = field.quantile(f64::from(percent) / 100.0).into();
    }
    if let Some(frequent) = field.frequent() {
        value["values"] =
            frequent.into_iter().map(|(value, count)| json!({ "value": value, "count": count })).collect();
    }
    value
}
