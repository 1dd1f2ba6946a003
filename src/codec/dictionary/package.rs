//! A dictionary file in the form in which a hub sends it.

use aws_lc_rs::digest::{SHA256, digest};

use super::{DictionaryError, file};

const LEVEL: i32 = 9;

/// A zstd frame that holds a dictionary file.
#[derive(Clone)]
pub struct Package {
    /// See [`Self::compute_id`].
    pub id: String,
    pub bytes: Vec<u8>,
}

impl Package {
    /// The largest file, if it doesn't compress.
    pub const MAX_LEN: usize = file::MAX_LEN + (64 << 10);

    pub fn new(file_bytes: &[u8]) -> Result<Self, DictionaryError> {
        file::parse(file_bytes)?;
        let mut bytes = Vec::with_capacity(zstd_safe::compress_bound(file_bytes.len()));
        zstd_safe::compress(&mut bytes, file_bytes, LEVEL).map_err(|_| DictionaryError::TooLarge)?;
        Ok(Self { id: Self::compute_id(file_bytes), bytes })
    }

    /// The first 128 bits of the file's SHA-256, in hexadecimal.
    pub fn compute_id(file_bytes: &[u8]) -> String {
        digest(&SHA256, file_bytes).as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Returns the file, if it matches `id`.
    pub fn unpack(&self) -> Result<Vec<u8>, DictionaryError> {
        let mut file_bytes = Vec::with_capacity(file::MAX_LEN);
        zstd_safe::decompress(&mut file_bytes, &self.bytes).map_err(|_| DictionaryError::Damaged)?;
        if Self::compute_id(&file_bytes) == self.id { Ok(file_bytes) } else { Err(DictionaryError::Damaged) }
    }
}
