//! Plain bytes with their message boundaries, as a framer finds them and an encoder needs them.

#![warn(missing_docs, unreachable_pub)]

mod batch;
mod collector;
mod encoding;
mod packer;

pub use self::batch::{MAX_SLICE_LEN, MessageBatch, MessagePart, Urgency};
pub(crate) use self::collector::Collector;
pub use self::encoding::{Encoding, History, HistoryEncoder};
pub use self::packer::{OPENING_MESSAGE_COUNT, Packer};
