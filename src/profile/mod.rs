//! Traffic profiles: what crosses a port, and which fields cost the bandwidth.
//!
//! On the relay's threads, a [`Tap`] counts each message and copies a sample of them to its port's
//! [`Recorder`]. A [`Writer`]'s own thread does the rest. docs/profiles.md has the file format.

mod field;
mod file;
mod json;
mod recorder;
mod summary;
mod tap;
mod writer;

pub use self::field::{Field, Kind};
pub use self::file::{EXTENSION, FileError, Period};
pub use self::json::{MAX_DEPTH, MAX_FIELDS};
pub use self::recorder::{CaptureSender, Recorder};
pub use self::summary::{Counts, Sizes, Summary};
pub use self::tap::{MAX_SAMPLE, Tap};
pub use self::writer::Writer;
