//! What every codec must do.

use proptest::prelude::*;
use zipwire::codec::{self, Codec, End, Medium, Position, Settings};
use zipwire::pipeline::{FaultKind, Pipeline};
use zipwire::protocol::raw::Raw;
use zipwire::protocol::{Framing, Side};

use crate::{chunks, data, encode, feed, make, pump, seeded, settings};

pub fn receiver(settings: &Settings) -> Pipeline {
    Pipeline::new(&Framing::new(&Raw, 0).open(), Side::Client, Some(settings), None)
}

pub fn any_end(rng: &mut fastrand::Rng) -> End {
    [End::More, End::More, End::Flush, End::Flush, End::Flush, End::Forget][rng.usize(..6)]
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_data_in_any_chunks_is_whole_at_every_flush(codec in settings(&Codec::ALL), data in data(400_000), seed: u64) {
        let (settings, mut rng) = (make(codec), fastrand::Rng::with_seed(seed));
        let mut pieces: Vec<_> = chunks(&data, seed).into_iter().map(|piece| (piece, any_end(&mut rng))).collect();
        pieces.push((&[], End::Stream));
        let (mut pipeline, mut sent) = (receiver(&settings), 0);
        for ((piece, end), wire) in pieces.iter().zip(encode(&settings, pieces.clone())) {
            for chunk in chunks(&wire, rng.u64(..)) {
                feed(&mut pipeline, chunk).unwrap();
            }
            if rng.u8(..8) == 0 && *end > End::More {
                pipeline.rest().unwrap();
            }
            sent += piece.len();
            prop_assert!(*end == End::More || pipeline.output().len() == sent && pipeline.is_drained());
        }
        prop_assert!(pipeline.output()[..] == *data);
    }

    #[test]
    fn a_cut_inside_a_block_is_never_a_clean_end(codec in settings(&Codec::ALL), first in data(2000), second in data(300), seed: u64) {
        prop_assume!(!first.is_empty() && !second.is_empty());
        let settings = make(codec);
        let wire = encode(&settings, [(&first[..], End::Flush), (&second, End::Flush)]);
        let whole = wire.concat();
        for cut in wire[0].len() + 1..whole.len() {
            let (delivered, result) = pump(&mut receiver(&settings), &chunks(&whole[..cut], seed));
            let is_whole = delivered[first.len()..] == *second;
            // A cut that loses no data can fall between a block and its flush marker.
            prop_assert!(delivered.starts_with(&first) && (is_whole || delivered == *first));
            prop_assert!(is_whole || matches!(result, Err(fault) if fault.kind == FaultKind::Decode(codec::Error::Truncated)));
        }
    }

    #[test]
    fn damage_never_panics_or_loses_what_came_before(codec in settings(&Codec::ALL), first in data(50_000), second in data(50_000), seed: u64) {
        prop_assume!(!first.is_empty() && !second.is_empty());
        let (settings, mut rng) = (make(codec), fastrand::Rng::with_seed(seed));
        let mut wire = encode(&settings, [(&first[..], End::Flush), (&second, End::Stream)]);
        for reach in [4, 20, usize::MAX] {
            let at = rng.usize(..wire[1].len().min(reach));
            wire[1][at] ^= rng.u8(1..);
            let (delivered, _) = pump(&mut receiver(&settings), &chunks(&wire.concat(), seed));
            prop_assert!(delivered.starts_with(&first));
        }
    }

    #[test]
    fn after_forgetting_the_output_owes_nothing_to_earlier_data(codec in settings(&Codec::ALL), message in data(100_000), other in data(100_000), seed: u64) {
        let settings = make(codec);
        let after = |earlier: &[u8]| {
            let pieces = chunks(&message, seed).into_iter().map(|piece| (piece, End::Flush));
            let all = [(&b"start"[..], End::More), (earlier, End::Forget)].into_iter().chain(pieces).chain([(&[][..], End::Forget)]);
            encode(&settings, all).split_off(2)
        };
        prop_assert!(after(&message) == after(&other));
    }
}

#[test]
fn a_stream_that_was_ended_stands_at_a_trailer_and_one_only_flushed_does_not() {
    for codec in Codec::ALL {
        let settings = Settings::new(codec, Medium::Link);
        for (data, end) in [(&b""[..], End::Stream), (b"x", End::Stream), (b"x", End::Flush)] {
            let (mut decoder, wire) = (settings.decoder(), encode(&settings, [(data, end)]).concat());
            decoder.decode(&mut &wire[..], &mut Default::default()).unwrap();
            let is_ended = end == End::Stream || codec == Codec::Bzip2;
            assert_eq!(
                decoder.position(),
                if is_ended { Position::Trailer } else { Position::FlushPoint },
                "{codec}"
            );
        }
    }
}

#[test]
fn a_link_refuses_a_large_window_or_chunk_from_its_header_alone() {
    let nine_mib = (9u32 << 20).to_le_bytes();
    let cases = [
        (Codec::Zstd, b"\x28\xb5\x2f\xfd\x00\x69".to_vec()),
        (Codec::Zstd, [&b"\x28\xb5\x2f\xfd\xa0"[..], &nine_mib].concat()),
        (Codec::Lz4, [&b"\x50\x2a\x4d\x18"[..], &nine_mib].concat()),
        (Codec::Snappy, [&b"\xff\x06\0\0sNaPpY\x00"[..], &nine_mib[..3]].concat()),
        (Codec::Blosc, [&b"\x02\x01\x01\x08"[..], &nine_mib, b"\0\x10\0\0\0\x10\0\0"].concat()),
    ];
    for (codec, header) in cases {
        let result = feed(&mut receiver(&Settings::new(codec, Medium::Link)), &header);
        assert_eq!(
            result.unwrap_err().kind,
            FaultKind::Decode(codec::Error::TooLarge { size: 9 << 20, limit: 8 << 20 })
        );
        assert_eq!(feed(&mut receiver(&Settings::new(codec, Medium::File)), &header), Ok(()));
    }
}

/// A link's decoder's figure once it has read `wire`, a byte at a time.
fn decoder_memory(codec: Codec, wire: &[u8]) -> usize {
    let mut decoder = Settings::new(codec, Medium::Link).decoder();
    wire.chunks(1).for_each(|mut byte| decoder.decode(&mut byte, &mut Default::default()).unwrap());
    decoder.memory()
}

#[test]
fn a_decoder_knows_its_memory_from_a_header_alone() {
    let cases: [(_, &[u8], _); 6] = [
        (Codec::Zstd, b"\x28\xb5\x2f\xfd\x00\x68", 8 << 20),
        (Codec::Lz4, b"\x04\x22\x4d\x18\x40\x70\xdf", 4 << 20),
        (Codec::Lz4, b"\x04\x22\x4d\x18\x40\x70\xdf\0\0\x30\0", 7 << 20),
        (Codec::Snappy, b"\xff\x06\0\0sNaPpY\xfe\0\0\x50", 5 << 20),
        (Codec::Bzip2, b"BZh9", 3_600_000),
        (Codec::Blosc, b"\x02\x01\x01\x08\0\0\x60\0\0\x10\0\0\0\0\x60\0", 6 << 20),
    ];
    for (codec, header, least) in cases {
        let memory = decoder_memory(codec, header);
        assert!((least..least + (1 << 20)).contains(&memory), "{codec}: {memory}");
    }
}

#[test]
fn a_codec_holds_memory_only_until_it_forgets() {
    for codec in [Codec::Zstd, Codec::Lz4, Codec::Bzip2, Codec::Blosc] {
        let (mut encoder, mut wire) = (Settings::new(codec, Medium::Link).encoder(), Default::default());
        encoder.encode(b"some data", End::More, &mut wire).unwrap();
        assert!(encoder.memory() > 0, "{codec}");
        encoder.encode(b"", End::Forget, &mut wire).unwrap();
        assert_eq!((encoder.memory(), decoder_memory(codec, &wire)), (0, 0), "{codec}");
    }
}

#[test]
fn a_small_stream_inherits_no_large_context() {
    let small = || {
        let (mut encoder, mut wire) =
            (Settings::new(Codec::Zstd, Medium::Link).encoder(), Default::default());
        encoder.encode(b"some data", End::Flush, &mut wire).unwrap();
        [encoder.memory(), decoder_memory(Codec::Zstd, &wire)]
    };
    let fresh = small();
    let large = Settings { level: 1, ..Settings::new(Codec::Zstd, Medium::File) };
    let wire = encode(&large, [(&b"some data"[..], End::Flush), (b"", End::Stream)]).concat();
    assert_eq!(decoder_memory(Codec::Zstd, &wire), 0);
    assert_eq!(small(), fresh);
    assert!(fresh.iter().all(|memory| *memory < 1 << 20), "{fresh:?}");
}

fn with_length(block: &[u8]) -> Vec<u8> {
    [&(block.len() as u32).to_be_bytes(), block].concat()
}

/// The simplest valid block: in lz4, one run of literals.
fn bare_block(codec: Codec, data: &[u8]) -> Vec<u8> {
    match data.len().checked_sub(15) {
        _ if codec == Codec::Snappy => snap::raw::Encoder::new().compress_vec(data).unwrap(),
        None => [&[(data.len() as u8) << 4], data].concat(),
        Some(more) => [&[0xf0], &vec![255; more / 255][..], &[(more % 255) as u8], data].concat(),
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn hadoop_and_snappy_java_files_are_read_in_any_chunks(layout in 0..3, data in data(400_000), seed: u64) {
        prop_assume!(!data.is_empty());
        let (codec, mut rng) = (if layout == 0 { Codec::Lz4 } else { Codec::Snappy }, fastrand::Rng::with_seed(seed));
        let mut file = Vec::new();
        for group in data.chunks(rng.usize(data.len().div_ceil(4)..=data.len())) {
            match layout {
                2 => file.extend(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"),
                _ => file.extend([vec![0; 4 * rng.usize(..2)], (group.len() as u32).to_be_bytes().into()].concat()),
            }
            let blocks = group.chunks(rng.usize(group.len().div_ceil(3)..=group.len()));
            file.extend(blocks.flat_map(|block| with_length(&bare_block(codec, block))));
        }
        let settings = Settings::new(codec, Medium::File);
        let (delivered, result) = pump(&mut receiver(&settings), &chunks(&file, seed));
        prop_assert!(result.is_ok() && delivered == *data);
        prop_assert_eq!(codec::decode_all(&settings, &file[..file.len() - 1], usize::MAX), Err(codec::Error::Truncated));
        prop_assert!(codec::decode_all(&Settings::new(codec, Medium::Link), &file, usize::MAX).is_err());
        for reach in [4, 20, usize::MAX] {
            let at = rng.usize(..file.len().min(reach));
            file[at] ^= rng.u8(1..);
            let _ = pump(&mut receiver(&settings), &chunks(&file, seed));
        }
    }
}

#[test]
fn a_hadoop_file_that_lacks_a_block_or_is_all_zeros_is_refused() {
    for codec in [Codec::Lz4, Codec::Snappy] {
        let decode = |file: &[u8]| codec::decode_all(&Settings::new(codec, Medium::File), file, usize::MAX);
        let group_of = |len: u8| [vec![0, 0, 0, len], with_length(&bare_block(codec, b"hello"))].concat();
        assert_eq!(decode(&group_of(5)), Ok(Some(b"hello".into())));
        assert_eq!(decode(&group_of(6)), Err(codec::Error::Truncated));
        assert_eq!(decode(&[0; 4]), Ok(Some(Vec::new())));
        for file in [group_of(4), vec![0; 4096]] {
            assert!(matches!(decode(&file), Err(codec::Error::Corrupt(_))));
        }
    }
}
