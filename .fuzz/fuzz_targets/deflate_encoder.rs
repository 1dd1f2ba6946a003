//! Whatever our deflate encoder is given, zlib-rs yields exactly that at every flush.

#![no_main]

use std::ops::Range;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use zipwire::buffer::Buffer;
use zipwire::codec::{Codec, End, Kind, Medium, Settings, Unit};
use zlib_rs::{Inflate, InflateFlush, Status};

/// Enough to slide the window several times.
const MAX_DATA: usize = 300_000;

fuzz_target!(|bytes: &[u8]| check(&mut Unstructured::new(bytes)).unwrap());

fn check(input: &mut Unstructured) -> Result<()> {
    let level = input.int_in_range(1..=6)?;
    let settings = Settings { level, ..Settings::new(Codec::Deflate, Medium::Link) };
    let (has_units, has_names) = input.arbitrary()?;
    let mut encoder = if has_names { settings.names_encoder() } else { settings.encoder() };
    let (mut inflate, mut wire, mut data) = (Inflate::new(false, 15), Buffer::default(), Vec::new());
    loop {
        let start = data.len();
        grow(&mut data, input)?;
        let end = match input.is_empty() || data.len() > MAX_DATA {
            true => End::Stream,
            false => *input.choose(&[End::More, End::More, End::Flush, End::Forget])?,
        };
        if has_units {
            encoder.encode_units(&units(&data[start..], input)?, end, &mut wire).unwrap();
        } else {
            encoder.encode(&data[start..], end, &mut wire).unwrap();
        }
        if end == End::More {
            continue;
        }

        let (read, written) = (inflate.total_in(), inflate.total_out() as usize);
        let mut plain = vec![0; data.len() - written + 1];
        let status = inflate.decompress(&wire, &mut plain, InflateFlush::SyncFlush).unwrap();
        assert!(plain[..inflate.total_out() as usize - written] == data[written..]);
        assert_eq!(inflate.total_in() - read, wire.len() as u64);
        assert_eq!(status == Status::StreamEnd, end == End::Stream);
        wire.clear();
        match end {
            End::Stream => return Ok(()),
            // With no history, any later reference to earlier data is an error.
            End::Forget => (inflate, data) = (Inflate::new(false, 15), Vec::new()),
            _ if input.ratio(1, 4)? => encoder.rest(),
            _ => {}
        }
    }
}

/// Cuts `data` into units of any kind, whose names may be too short or too long for a match.
fn units<'a>(mut data: &'a [u8], input: &mut Unstructured) -> Result<Vec<Unit<'a>>> {
    static NAMES: [Range<usize>; 6] = [0..2, 2..6, 6..20, 30..288, 288..547, 600..610];
    let mut rng = fastrand::Rng::with_seed(input.arbitrary::<u16>()?.into());
    let (longest, mut units) = (1usize << rng.u32(3..18), Vec::new());
    while !data.is_empty() {
        let data = data.split_off(..rng.usize(..=longest).min(data.len())).unwrap();
        let names = &NAMES[..rng.usize(..=NAMES.partition_point(|name| name.end <= data.len()))];
        let kind = rng.choice([Kind::Message, Kind::Message, Kind::Login, Kind::Unframed]).unwrap();
        units.push(Unit { data, names, kind, is_continued: rng.u8(..4) == 0 });
    }
    Ok(units)
}

/// Appends literal bytes, noise or a copy, so that a short input can describe a long stream.
fn grow(data: &mut Vec<u8>, input: &mut Unstructured) -> Result<()> {
    let len = usize::from(input.arbitrary::<u16>()?) >> input.int_in_range(0..=15)?;
    match input.int_in_range(0..=2)? {
        0 if !data.is_empty() => {
            let distance = input.int_in_range(1..=data.len().min(70_000))?;
            (0..len).for_each(|_| data.push(data[data.len() - distance]));
        }
        1 => {
            // Skewed values make deep Huffman trees.
            let (mut rng, skewed) =
                (fastrand::Rng::with_seed(input.arbitrary::<u8>()?.into()), input.arbitrary()?);
            data.extend(
                (0..len).map(|_| if skewed { rng.u32(..).leading_zeros() as u8 } else { rng.u8(..) }),
            );
        }
        _ => data.extend(input.bytes(len.min(input.len()))?),
    }
    Ok(())
}
