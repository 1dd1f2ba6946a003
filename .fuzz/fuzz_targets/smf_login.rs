//! All that reads a connection's first bytes: SMF logins, PROXY headers and the diagnosis.

#![no_main]

use libfuzzer_sys::fuzz_target;
use zipwire::config::ProxyVersion;
use zipwire::net::proxy_header;
use zipwire::pipeline::Appearance;
use zipwire::protocol::smf::Smf;
use zipwire::protocol::smf::{self, login};
use zipwire::protocol::{Ends, Framing, Side};

fuzz_target!(|bytes: &[u8]| {
    diagnose(&bytes[..bytes.len().min(Appearance::SAMPLE)]);
    repeat_proxy_header(bytes);
    // Only a message that the framer has passed is ever rewritten.
    if let Some(message) = first_message(bytes) {
        rewrite_login(message.to_vec());
        rewrite_response(message.to_vec());
    }
});

fn first_message(bytes: &[u8]) -> Option<&[u8]> {
    let mut framer = Framing::new(&Smf, login::MAX_LEN).open().framer(Side::Client);
    let piece = framer.next(&mut &bytes[..]).ok()?;
    (piece.ends == Ends::Message).then(|| &bytes[..piece.bytes.len()])
}

fn rewrite_login(mut message: Vec<u8>) {
    let before = message.clone();
    let Ok(request) = login::take_request(&mut message) else { return };
    assert_eq!(request.is_none(), message == before);
    assert_eq!(first_message(&message), Some(&message[..]));

    let plain = message.clone();
    if login::request_compression(&mut message).is_ok() {
        assert_eq!(smf::declared_length(&message), Some(message.len()));
        let request = login::Request { compress: true, downgrade: false };
        assert_eq!(login::take_request(&mut message), Ok(Some(request)));
        assert_eq!(message, plain);
    }
}

fn rewrite_response(mut message: Vec<u8>) {
    let (before, offered) = (message.clone(), login::offers_compression(&message));
    let code = login::response_code(&message);
    if login::offer_compression(&mut message).is_ok() {
        assert_eq!(smf::declared_length(&message), Some(message.len()));
        assert_eq!((login::offers_compression(&message), login::response_code(&message)), (Ok(true), code));
        assert_eq!(offered, Ok(message == before));
    }
}

/// A header ends where it ends whatever follows it, waits if cut short, and survives being repeated.
fn repeat_proxy_header(bytes: &[u8]) {
    let Some((Ok(endpoints), len)) = proxy_header::parse(bytes) else { return };
    let parse = |bytes: &[u8]| proxy_header::parse(bytes).map(|(result, len)| (result.ok(), len));
    assert_eq!(parse(&bytes[..len]), Some((Some(endpoints), len)));
    for cut in 0..len {
        assert_eq!(parse(&bytes[..cut]), None);
    }
    let Some(endpoints) = endpoints else { return };
    for version in [ProxyVersion::V1, ProxyVersion::V2] {
        let header = proxy_header::encode(version, endpoints).unwrap();
        assert_eq!(parse(&header), Some((Some(Some(endpoints)), header.len())));
        assert_eq!(Appearance::of(&header), Some(Appearance::ProxyHeader));
    }
}

fn diagnose(start: &[u8]) {
    let appearance = Appearance::of(start);
    let is_login = smf::opens_with_login(start) == Some(true) && start.len() > 2;
    assert_eq!(appearance.is_some_and(|seen| seen.to_string().contains("SMF")), is_login);
    assert!(appearance.is_none_or(|seen| seen.advice(None).contains(&seen.to_string())));
}
