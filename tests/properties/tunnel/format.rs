//! The example in docs/tunnel-format.md is what two ends really say.

use super::*;

/// The bytes on the example's lines that start with `end`.
fn documented(end: &str) -> Vec<u8> {
    let example = include_str!("../../../docs/tunnel-format.md").split("## Example").nth(1).unwrap();
    let lines = example.lines().filter_map(|line| line.strip_prefix(end)?.split('#').next());
    let bytes = |word: &str| match word.strip_prefix('"') {
        Some(text) => text.trim_end_matches('"').into(),
        None => vec![u8::from_str_radix(word, 16).unwrap()],
    };
    lines.flat_map(str::split_whitespace).flat_map(bytes).collect()
}

#[test]
fn a_small_conversation_has_the_documented_bytes() {
    let mut simulation = create_simulation(&create_uncompressed());
    let streams = [(); 3].map(|()| simulation.open(DIALLER, "mqtt"));
    simulation.write(DIALLER, streams[0], create_batch(b"login", Kind::Login));
    simulation.run_for(SECOND);
    let layout = Layout { payload: Some(1..6), is_delivery: true, ..Layout::default() };
    for (stream, header) in streams.into_iter().zip(*b"AAB") {
        let batch = MessageBatch::from_message(&[&[header], &b"hello"[..]].concat(), Kind::Message, &layout);
        simulation.write(LISTENER, stream, batch);
    }
    simulation.run_for(SECOND);
    [DIALLER, LISTENER].into_iter().for_each(|at| {
        simulation.update_application(at, streams[0], |application| application.should_finish = true);
        simulation.run_for(SECOND);
    });
    simulation.close_stream(LISTENER, streams[1], Some(cause("gone")));
    simulation.run_for(SECOND);
    for (at, end) in [(DIALLER, "D "), (LISTENER, "L ")] {
        assert_eq!(format!("{:02x?}", simulation.ends[at].written), format!("{:02x?}", documented(end)));
    }
}
