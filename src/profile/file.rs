//! The file format: a header, one period in postcard's encoding, and a checksum.
//!
//! The order and types of the fields in [`Period`] and all that it holds are the format. A change
//! to them needs a new version, and a reader for this one.

use serde::{Deserialize, Serialize};

use super::field::Field;
use super::summary::Summary;

pub const EXTENSION: &str = "zwp";
const MAGIC: &[u8] = b"ZWPROF";
const VERSION: u16 = 1;

#[derive(Serialize, Deserialize)]
pub struct Period {
    /// Random, so that a file that is given twice, or copied, counts once.
    pub id: u64,
    pub port: String,
    /// In milliseconds of Unix time.
    pub start: u64,
    pub end: u64,
    /// Towards the broker, then towards the client.
    pub directions: [Summary; 2],
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("it is not a zipwire profile")]
    Foreign,
    #[error("it has format version {0}, which needs a newer zipwire")]
    Version(u16),
    #[error("it is damaged or truncated")]
    Damaged,
}

impl Period {
    pub fn to_bytes(&self) -> std::io::Result<Vec<u8>> {
        let body = postcard::to_vec(self).map_err(std::io::Error::other)?;
        let mut bytes = [MAGIC, &VERSION.to_be_bytes(), &body].concat();
        bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
        Ok(bytes)
    }

    fn is_plausible(&self) -> bool {
        self.directions.iter().flat_map(|summary| summary.fields.values()).all(Field::is_plausible)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FileError> {
        let (checked, checksum) = bytes.split_last_chunk().ok_or(FileError::Damaged)?;
        let rest = checked.strip_prefix(MAGIC).ok_or(FileError::Foreign)?;
        let (version, body) = rest.split_first_chunk().ok_or(FileError::Damaged)?;
        match u16::from_be_bytes(*version) {
            _ if crc32c::crc32c(checked).to_be_bytes() != *checksum => Err(FileError::Damaged),
            VERSION => postcard::from_bytes(body).ok().filter(Self::is_plausible).ok_or(FileError::Damaged),
            other => Err(FileError::Version(other)),
        }
    }
}
