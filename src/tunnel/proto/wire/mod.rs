//! The bytes on a link: messages, the frames in a record, and the fields that both are made of.

mod field;
mod frame;
mod message;

pub(super) use self::field::{Reader, Writer, truncate_text};
pub use self::frame::OpenRequest;
pub(super) use self::frame::{Frame, FrameCodec, MAX_MODEL_COUNT, PatchShape, StreamId, Update};
pub(super) use self::message::Message;
