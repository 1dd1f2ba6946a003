//! The dictionary file, as docs/commands.md lays it out. A change needs a new version, and a reader
//! for this one. Every version begins with the magic and its number, and ends with the checksum.

use super::DictionaryError;

const MAGIC: &[u8] = b"ZWDICT";
const VERSION: u16 = 1;

/// Well above the most that `train` writes, which is a little over the samples' limit.
pub const MAX_LEN: usize = 8 << 20;

pub struct Parts<'a> {
    pub zstd: &'a [u8],
    pub samples: &'a [u8],
    pub checksum: u32,
}

pub fn assemble(zstd: &[u8], samples: &[u8]) -> Vec<u8> {
    let mut bytes = [MAGIC, &VERSION.to_be_bytes()].concat();
    put_field(&mut bytes, zstd);
    bytes.extend(samples);
    bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
    bytes
}

pub fn parse(bytes: &[u8]) -> Result<Parts<'_>, DictionaryError> {
    if !bytes.starts_with(MAGIC) {
        return Err(DictionaryError::Foreign);
    }
    if bytes.len() > MAX_LEN {
        return Err(DictionaryError::TooLarge);
    }
    let (version, body, checksum) = verified(bytes).ok_or(DictionaryError::Damaged)?;
    if version != VERSION {
        return Err(DictionaryError::Version(version));
    }
    let (zstd, samples) = split_field(body).ok_or(DictionaryError::Damaged)?;
    Ok(Parts { zstd, samples, checksum })
}

/// The version, the body and the checksum, if that is right.
fn verified(bytes: &[u8]) -> Option<(u16, &[u8], u32)> {
    let (checked, checksum) = bytes.split_last_chunk()?;
    let (version, body) = checked.strip_prefix(MAGIC)?.split_first_chunk()?;
    let checksum = u32::from_be_bytes(*checksum);
    (crc32c::crc32c(checked) == checksum).then_some((u16::from_be_bytes(*version), body, checksum))
}

/// What a field takes with its length.
pub fn field_len(field: &[u8]) -> usize {
    size_of::<u32>() + field.len()
}

pub fn put_field(out: &mut Vec<u8>, field: &[u8]) {
    out.extend((field.len() as u32).to_be_bytes());
    out.extend(field);
}

/// The first field, and what follows it.
pub fn split_field(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*len) as usize)
}
