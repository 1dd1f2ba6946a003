//! Any message can be profiled, and its file reads back. Any file with a valid checksum is safe to merge.

#![no_main]

use libfuzzer_sys::fuzz_target;
use zipwire::profile::{Period, Summary};
use zipwire::protocol::{self, Framing, Side, kafka, mqtt};

fuzz_target!(|input: &[u8]| {
    let [choice, message @ ..] = input else { return };
    let variant = choice >> 3;
    let envelope = match choice & 7 {
        0 => mqtt::envelope(5),
        1 => kafka::fetch_response(variant.into()),
        6 => return merge_file(message),
        _ => {
            let protocol = protocol::ALL[usize::from(variant >> 1) % protocol::ALL.len()];
            Framing::new(protocol, 0).open().envelope(Side::BOTH[usize::from(variant & 1)])
        }
    };
    let mut summary = Summary::default();
    summary.add_message(envelope, message, true);
    let period =
        Period { id: 0, port: String::new(), start: 0, end: 0, directions: [summary, Summary::default()] };
    let [read, _] = Period::from_bytes(&period.to_bytes().unwrap()).unwrap().directions;
    assert_eq!(read.fields.len(), period.directions[0].fields.len());
    for (path, field) in &period.directions[0].fields {
        let same = &read.fields[path];
        assert_eq!(
            (field.count(), field.bytes, field.min(), field.max()),
            (same.count(), same.bytes, same.min(), same.max())
        );
    }
});

fn merge_file(checked: &[u8]) {
    let file = [checked, &crc32c::crc32c(checked).to_be_bytes()].concat();
    let mut merged = Summary::default();
    for period in [(); 2].into_iter().flat_map(|()| Period::from_bytes(&file)) {
        period.directions.into_iter().for_each(|summary| merged.merge(summary));
    }
    for field in merged.fields.values() {
        assert!(field.distinct() <= field.count());
        let _ = (field.quantile(0.5), field.deviation(), field.frequent());
    }
}
