//! The dictionary file, and plain zstd dictionaries.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;

use zipwire::codec::Dictionary;

use crate::support::*;

// Never make these again: they stand for files that users have.
const FORMAT_1: &[u8] = include_bytes!("../fixtures/dictionary-v1.dict");
const FORMAT_1_FRAME: &[u8] = include_bytes!("../fixtures/dictionary-v1.zst");
const RELEASED: &[u8] = include_bytes!("../fixtures/dictionary-0.1.0.dict");
const RELEASED_FRAME: &[u8] = include_bytes!("../fixtures/dictionary-0.1.0.zst");

const MAX_SAMPLES: usize = 4 << 20;

/// The fixtures were trained on the first 300, and their frames hold the next 5.
fn readings(ids: std::ops::Range<usize>) -> Vec<Vec<u8>> {
    let reading =
        |id| format!("{{\"id\":{id},\"sensor\":\"boiler-{}\",\"celsius\":{}}}\n", id % 7, id * 37 % 101);
    ids.map(|id| reading(id).into_bytes()).collect()
}

fn open(bytes: &[u8]) -> Dictionary {
    Dictionary::new(bytes, 1).unwrap()
}

fn field(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn frame(bytes: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
    zstd_safe::compress(&mut frame, bytes, 1).unwrap();
    frame
}

/// As the docs lay it out, with a checksum that is right.
fn file(version: u16, zstd: &[u8], samples: &[u8]) -> Vec<u8> {
    let mut bytes = [b"ZWDICT", &version.to_be_bytes()[..], &field(zstd), samples].concat();
    bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
    bytes
}

#[test]
fn format_1_opens_whole() {
    let dictionary = open(FORMAT_1);
    assert_eq!((dictionary.id(), dictionary.file_id()), (1_288_390_477, 3_900_645_991));
    assert!(dictionary.has_samples());
    let (mut samples, mut expected) = (dictionary.samples(), readings(0..300));
    assert_eq!(crc32c::crc32c(&samples.concat()), 18_506_763, "the order has changed");
    samples.sort();
    expected.sort();
    assert_eq!(samples, expected);
}

#[test]
fn stored_dictionaries_decode_stored_files() {
    let folder = Folder::new();
    for (dictionary, frame) in [(FORMAT_1, FORMAT_1_FRAME), (RELEASED, RELEASED_FRAME)] {
        folder.write("dict", dictionary);
        let plain = folder.run("decompress --codec zstd --dictionary dict", frame).succeeded();
        assert_same(&plain, &readings(300..305).concat());
    }
}

#[test]
fn both_kinds_hold_the_same_zstd_dictionary_and_are_private() {
    let (folder, data) = (Folder::new(), orders(2, 10));
    folder.write("sample", orders(1, 500));
    folder.run("train sample -o full", b"").failed(0, &["500 of them whole", "0600"]);
    folder.run("train sample --zstd -o plain", b"").failed(0, &["pieces of them", "0600"]);
    for [writer, reader] in [["full", "plain"], ["plain", "full"]] {
        assert_eq!(folder.path(writer).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let packed = folder.run(&format!("compress --codec zstd --dictionary {writer}"), &data).succeeded();
        let unpacked = folder.run(&format!("decompress --codec zstd --dictionary {reader}"), &packed);
        assert_same(&unpacked.succeeded(), &data);
    }
    let [full, plain] = ["full", "plain"].map(|name| open(&folder.read(name)));
    assert_eq!(zstd_safe::get_dict_id_from_dict(&folder.read("plain")).unwrap().get(), full.id());
    assert_eq!((plain.file_id(), plain.has_samples(), plain.samples().len()), (full.id(), false, 0));
}

#[test]
fn the_file_id_tells_samples_apart() {
    let [one, other] = [b"one", b"two"].map(|sample| open(&file(1, RELEASED, &frame(&field(sample)))));
    assert_eq!(one.id(), other.id());
    assert_ne!(one.file_id(), other.file_id());
    assert!(!open(&file(1, RELEASED, &frame(b""))).has_samples());
}

#[test]
fn samples_are_drawn_evenly_from_every_file_and_shuffled() {
    let (folder, messages) = (Folder::new(), readings(0..120_000));
    folder.write("first", messages[..60_000].concat());
    folder.write("second", messages[60_000..].concat());
    folder.run("train first second -o dict", b"").succeeded();
    let samples = open(&folder.read("dict")).samples();
    let len: usize = samples.iter().map(|sample| 4 + sample.len()).sum();
    assert!((MAX_SAMPLES - 100..=MAX_SAMPLES).contains(&len), "{len}");
    assert!(folder.read("dict").len() < len / 3);
    assert_eq!(samples.iter().collect::<HashSet<_>>().len(), samples.len());
    for part in [&samples[..2000], &samples[samples.len() - 2000..]] {
        let mut tenths = [0; 10];
        for sample in part {
            let id = serde_json::from_slice::<serde_json::Value>(sample).unwrap()["id"].as_u64().unwrap();
            assert_eq!(*sample, messages[id as usize]);
            tenths[id as usize / 12_000] += 1;
        }
        assert!(tenths.iter().all(|count| (140..260).contains(count)), "{tenths:?}");
    }
}

#[test]
fn every_cut_and_every_flipped_bit_is_refused() {
    for at in 0..FORMAT_1.len() {
        assert!(Dictionary::new(&FORMAT_1[..at], 1).is_err(), "cut at {at}");
        for bit in 0..8 {
            let mut bytes = FORMAT_1.to_vec();
            bytes[at] ^= 1 << bit;
            assert!(Dictionary::new(&bytes, 1).is_err(), "bit {bit} of byte {at}");
        }
    }
}

#[test]
fn a_bad_file_is_refused_with_its_cause_and_a_remedy() {
    let (folder, samples) = (Folder::new(), frame(&field(b"one")));
    let damaged = ["is damaged or truncated", "copy it again"];
    let config = port("main", "compression = 'zstd'\ndictionary = 'dict'", "127.0.0.1:1", "");
    folder.write("config.toml", config);
    for (bytes, parts) in [
        (FORMAT_1[..FORMAT_1.len() - 1].to_vec(), damaged),
        ([FORMAT_1, b"\n"].concat(), damaged),
        (RELEASED[..20].to_vec(), damaged),
        (file(1, b"no dictionary", &samples), damaged),
        (file(1, RELEASED, b"no frame"), damaged),
        (file(1, RELEASED, &[&samples[..], &samples].concat()), damaged),
        (file(1, RELEASED, &frame(&field(b"cut")[..6])), damaged),
        (file(1, RELEASED, &frame(&field(&vec![0; MAX_SAMPLES - 3]))), damaged),
        (file(1, RELEASED, &vec![0; 8 << 20]), ["over the limit of 8.0 MiB", "zipwire train"]),
        (file(2, RELEASED, &samples), ["format version 2", "upgrade zipwire"]),
        (orders(1, 10), ["is not a zstd dictionary", "zipwire train"]),
        (Vec::new(), ["is not a zstd dictionary", "zipwire train"]),
    ] {
        folder.write("dict", bytes);
        folder.run("compress --codec zstd --dictionary dict", b"").failed(1, &parts);
        folder.run("check", b"").failed(1, &parts);
    }
    folder.write("dict", file(1, RELEASED, &frame(&field(&vec![0; MAX_SAMPLES - 4]))));
    folder.run("check", b"").succeeded();
}
