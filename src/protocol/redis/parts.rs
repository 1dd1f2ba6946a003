//! The names, channels and values in commands and replies.

use super::command::{Arguments, Effect};
use super::inline;
use super::resp::{Element, Placed, elements};
use crate::protocol::{Each, Layout, Unopened};

/// Of keyspace notifications, which name keys.
const RESERVED_CHANNEL: &[u8] = b"__";

pub fn describe_command(start: &[u8], layout: &mut Layout) -> Option<()> {
    let (count, mut words) = bulk_strings(start, b"*")?;
    let first = words.next()?;
    let name = first.text(start)?;
    let arguments = Arguments::of(name).filter(|_| Effect::of(name) != Some(Effect::Login))?;
    layout.names.push(first.whole);
    for (index, word) in (1..).zip(words) {
        if arguments == Arguments::ChannelAndValue && index == 1 {
            describe_channel(start, word, layout)?;
        } else if arguments.have_value_at(index, count) {
            describe_payload(start, word, layout);
            break;
        }
    }
    Some(())
}

/// `push_kinds` are the first bytes that a pub/sub push can have on this connection.
pub fn describe_reply(start: &[u8], push_kinds: &[u8], layout: &mut Layout) -> Option<()> {
    if start.starts_with(b"+OK\r\n") {
        layout.names.push(0..5);
    } else if start.starts_with(b"$") {
        describe_payload(start, elements(start).next().filter(Placed::is_bulk)?, layout);
    } else {
        let (word, mut rest) = push(start, push_kinds)?;
        layout.names.push(word.whole);
        describe_channel(start, rest.next()?, layout)?;
        describe_payload(start, rest.next()?, layout);
        layout.is_delivery = true;
    }
    Some(())
}

fn describe_payload(start: &[u8], string: Placed, layout: &mut Layout) {
    // The digits between `$` and the line end, which may be a bare line feed.
    let line_len = start[string.whole.start..string.contents.start].trim_ascii_end().len();
    layout.length_field = string.whole.start + 1..string.whole.start + line_len;
    layout.payload = Some(string.contents);
}

fn describe_channel(start: &[u8], channel: Placed, layout: &mut Layout) -> Option<()> {
    layout.topic.extend(channel.text(start)?);
    if !layout.topic.starts_with(RESERVED_CHANNEL) {
        layout.names.push(channel.whole);
    }
    Some(())
}

pub fn open_command(message: &[u8], _: i16, each: Each) -> Result<(), Unopened> {
    match bulk_strings(message, b"*") {
        Some((_, words)) => {
            each_value(&words.filter_map(|word| message.get(word.contents)).collect::<Vec<_>>(), each);
        }
        None => each_value(&inline::words(message).collect::<Vec<_>>(), each),
    }
    Ok(())
}

fn each_value(words: &[impl AsRef<[u8]>], each: Each) {
    let Some(arguments) = words.first().and_then(|name| Arguments::of(name.as_ref())) else { return };
    for (index, word) in words.iter().enumerate() {
        if arguments.have_value_at(index, words.len()) {
            each(word.as_ref());
        }
    }
}

pub fn open_reply(message: &[u8], _: i16, each: Each) -> Result<(), Unopened> {
    let mut layout = Layout::default();
    describe_reply(message, b"*>", &mut layout);
    match layout.payload {
        Some(payload) => each(message.get(payload).ok_or(Unopened::Malformed)?),
        // Nothing else tells an aggregate's values from its keys and ids.
        None => elements(message)
            .filter(Placed::is_bulk)
            .filter_map(|string| message.get(string.contents))
            .filter(|string| matches!(string.first(), Some(b'{' | b'[')))
            .for_each(each),
    }
    Ok(())
}

/// A pub/sub push's first word, and then its channel and payload.
fn push(start: &[u8], kinds: &[u8]) -> Option<(Placed, impl Iterator<Item = Placed>)> {
    let (count, mut strings) = bulk_strings(start, kinds)?;
    let word = strings.next()?;
    let patterns = match (word.text(start)?, count) {
        (b"message" | b"smessage", 3) => 0,
        (b"pmessage", 4) => 1,
        _ => return None,
    };
    Some((word, strings.skip(patterns)))
}

/// The size of an aggregate of one of these `kinds`, and the strings that it begins with.
fn bulk_strings(start: &[u8], kinds: &[u8]) -> Option<(usize, impl Iterator<Item = Placed>)> {
    let mut elements = start.first().filter(|kind| kinds.contains(kind)).map(|_| elements(start))?;
    let Element::Aggregate(count) = elements.next()?.element else { return None };
    Some((count, elements.take_while(Placed::is_bulk)))
}
