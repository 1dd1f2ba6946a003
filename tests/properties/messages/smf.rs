use zipwire::protocol::smf::Smf;

use super::*;

fn frame(protocol: u8, parameters: &[u8], body: &[u8]) -> Vec<u8> {
    let header = 12 + parameters.len() as u32;
    let lengths = [header, header + body.len() as u32].map(u32::to_be_bytes).concat();
    [&[3, protocol | 0x80, 0, 1][..], &lengths, parameters, body].concat()
}

fn topic_parameter(topic: &str, is_long: bool) -> Vec<u8> {
    let len = topic.len() as u8;
    let before = if is_long { vec![0x18, 0, 0, 0, 0, len + 7] } else { vec![0x98, len + 3] };
    [&before, topic.as_bytes(), b"\0"].concat()
}

#[test]
fn a_message_has_its_topic_among_any_parameters_and_nothing_else_has_one() {
    let others: [&[u8]; 5] = [b"", b"\0", b"\x39\x18", b"\x11\x08s3cr3t", b"\x11\0\0\0\0\x0cs3cr3t"];
    for_seeds(|source, rng| {
        let messages = [(); 8].map(|()| {
            let (topic, body) = (["ticks/eur", "#P2P/v:a/s3cr3t"][rng.usize(..2)], payload(rng));
            let [before, after] = [(); 2].map(|()| others[rng.usize(..5)]);
            let parameters = [before, &topic_parameter(topic, rng.bool()), after].concat();
            match rng.u8(..6) {
                0 => Message::login(frame(0x0c, &parameters, SECRET.as_bytes())),
                1 => Message::plain(frame(0x0b, b"", b"")),
                _ => Message::carrying(frame(0x0d, &parameters, &body), topic, &body, source == Side::Broker),
            }
        });
        Reader::new(&Smf, source).expect(&messages, rng.u64(..));
    });
}
