//! A message whose fragments lie between those of others is still one message.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn frame(kind: u8, channel: u8, contents: &[u8]) -> Vec<u8> {
    [&[kind, 0, channel][..], &(contents.len() as u32).to_be_bytes(), contents, &[0xce]].concat()
}

/// 63 bytes of framing, and the body in two parts.
fn publish(channel: u8, body: &str) -> [Vec<u8>; 4] {
    let header = [&[0, 60, 0, 0][..], &(body.len() as u64).to_be_bytes(), &[0, 0]].concat();
    let (first, rest) = body.as_bytes().split_at(3);
    [(1, &b"\0\x3c\0\x28\0\0\0\x08orders.1\0"[..]), (2, &header), (3, first), (3, rest)]
        .map(|(kind, contents)| frame(kind, channel, contents))
}

#[test]
fn interleaved_messages_are_each_sized_and_sampled_once() {
    let folder = Folder::new();
    let keys = "protocol = 'amqp'\ncompression = 'none'\nprofile = { dir = 'profiles', sample = 1 }";
    let mut zipwire = Zipwire::start(&folder, &port("main", keys, Broker::new().echo(), ""));
    let [small, large] = [publish(1, r#"{"a":1}"#), publish(2, &format!(r#"{{"a":{:100}}}"#, 2))];
    let frames: Vec<_> = small.into_iter().zip(large).flat_map(|(a, b)| [a, frame(8, 0, b""), b]).collect();
    let mut client = zipwire.connect();
    client.echoes(frames.concat());
    frames.iter().for_each(|frame| client.echoes(frame));
    drop(client);
    zipwire.signal(Signal::TERM);
    assert_eq!(zipwire.exit_code(), Some(0));

    let shown: Value =
        serde_json::from_slice(&folder.run("profile show --json profiles", b"").succeeded()).unwrap();
    let sizes = shown["sizes"].as_array().unwrap().iter().filter(|size| size["messages"] != 0);
    let sizes: Vec<_> = sizes.map(|size| [&size["min"], &size["messages"]]).collect();
    assert_eq!(json!(sizes), json!([[8, 8], [64, 2], [128, 2]]));
    assert_eq!([&shown["sampled"], &shown["json_payloads"], &shown["unreadable"]], [12, 4, 0]);
    assert_eq!(
        [&shown["bytes"], &shown["fields"]["a"]["mean"]],
        [&json!(2 * frames.concat().len()), &json!(1.5)]
    );
}
