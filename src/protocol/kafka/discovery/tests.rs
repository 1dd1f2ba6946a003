//! Discovery against scripted responses, which `kafka_protocol` encodes independently of our parsers.

use std::io::{Read, Write};

use bytes::Bytes;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{
    MetadataRequest, MetadataResponse, RequestHeader, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, Request};

use super::*;
use crate::protocol::SaslMechanism;

const PASSWORD: &str = "pässword";

struct MockStream<'a> {
    input: &'a [u8],
    output: Vec<u8>,
}

impl Read for MockStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer)
    }
}

impl Write for MockStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn build_login(mechanism: SaslMechanism) -> SaslLogin {
    SaslLogin { mechanism, user: "alice".into(), password: PASSWORD.into() }
}

/// Returns the result, and the bytes that the client sent.
fn run_discovery(input: &[u8], login: Option<&SaslLogin>) -> (io::Result<Vec<Member>>, Bytes) {
    let mut stream = MockStream { input, output: Vec::new() };
    (list_brokers(&mut stream, login), stream.output.into())
}

fn get_error(input: &[u8], mechanism: Option<SaslMechanism>) -> String {
    run_discovery(input, mechanism.map(build_login).as_ref()).0.unwrap_err().to_string()
}

fn encode_response(correlation_id: i32, version: i16, body: impl Encodable) -> Vec<u8> {
    let mut response = correlation_id.to_be_bytes().to_vec();
    body.encode(&mut response, version).unwrap();
    [&(response.len() as u32).to_be_bytes()[..], &response].concat()
}

fn encode_handshake(code: i16, mechanisms: &[&'static str]) -> Vec<u8> {
    let mechanisms = mechanisms.iter().map(|name| (*name).into()).collect();
    encode_response(1, 1, SaslHandshakeResponse::default().with_error_code(code).with_mechanisms(mechanisms))
}

/// The responses to a PLAIN login.
fn encode_login(code: i16, message: &str) -> Vec<u8> {
    let message = Some(message.to_owned().into());
    let response = SaslAuthenticateResponse::default().with_error_code(code).with_error_message(message);
    [encode_handshake(0, &["PLAIN"]), encode_response(2, 0, response)].concat()
}

fn encode_metadata(correlation_id: i32, brokers: &[(i32, &'static str, i32)]) -> Vec<u8> {
    let brokers = brokers.iter().map(|&(id, host, port)| {
        MetadataResponseBroker::default().with_node_id(id.into()).with_host(host.into()).with_port(port)
    });
    encode_response(correlation_id, 4, MetadataResponse::default().with_brokers(brokers.collect()))
}

fn decode_request<T: Request>(sent: &mut Bytes, version: i16) -> T {
    let size = bytes::Buf::get_u32(sent);
    let mut frame = sent.split_to(size as usize);
    let header = RequestHeader::decode(&mut frame, 1).unwrap();
    assert_eq!((header.request_api_key, header.request_api_version), (T::KEY, version));
    let request = T::decode(&mut frame, version).unwrap();
    assert!(frame.is_empty());
    request
}

#[test]
fn lists_brokers_in_order_of_id() {
    let (result, mut sent) = run_discovery(&encode_metadata(1, &[(7, "::1", 1), (2, "b.test", 2)]), None);
    assert_eq!(result.unwrap(), [(2, "b.test:2".parse().unwrap()), (7, "[::1]:1".parse().unwrap())]);
    assert_eq!(decode_request::<MetadataRequest>(&mut sent, 4).topics, Some(Vec::new()));
}

#[test]
fn authenticates_before_requesting_metadata() {
    let input = [encode_login(0, ""), encode_metadata(3, &[(1, "a.test", 9092)])].concat();
    let (result, mut sent) = run_discovery(&input, Some(&build_login(SaslMechanism::Plain)));
    assert_eq!(result.unwrap(), [(1, "a.test:9092".parse().unwrap())]);
    assert_eq!(decode_request::<SaslHandshakeRequest>(&mut sent, 1).mechanism.as_str(), "PLAIN");
    let token = decode_request::<SaslAuthenticateRequest>(&mut sent, 0).auth_bytes;
    assert_eq!(token, format!("\0alice\0{PASSWORD}"));
    assert!(!decode_request::<MetadataRequest>(&mut sent, 4).allow_auto_topic_creation);
}

#[test]
fn errors_name_the_cause() {
    let (plain, scram) = (Some(SaslMechanism::Plain), Some(SaslMechanism::ScramSha512));
    for (input, mechanism, expected) in [
        (Vec::new(), None, "may require a SASL login or TLS"),
        (Vec::new(), plain, "may require TLS"),
        (b"\x15\x03\x03\0\x02\x02\x50".into(), None, "requires TLS"),
        (b"HTTP/1.1 400 Bad Request\r\n".into(), None, "not a valid Kafka Metadata"),
        (vec![0, 0x10, 0, 1], plain, "not a valid Kafka SaslHandshake"),
        (encode_handshake(33, &["PLAIN", "GSSAPI"]), scram, "SCRAM-SHA-512; it enables: PLAIN, GSSAPI"),
        (encode_handshake(34, &[]), plain, "does not use a SASL login"),
        (encode_handshake(35, &[]), plain, "error code 35"),
        (encode_handshake(0, &[]), plain, "user or password may be wrong"),
        (encode_login(58, "denied"), plain, "\"alice\": wrong user or password (\"denied\")"),
        (encode_login(-9, ""), plain, "error code -9"),
        (encode_login(0, ""), scram, "challenge is malformed"),
        (encode_login(0, ""), plain, "accepted the login, then closed"),
        (encode_metadata(1, &[]), None, "lists no brokers"),
        (encode_metadata(2, &[(1, "a.test", 1)]), None, "not a valid"),
        (encode_metadata(1, &[(-1, "a.test", 1)]), None, "not a valid"),
        (encode_metadata(1, &[(1, "a.test", 65536)]), None, "not a valid"),
        (encode_metadata(1, &[(1, "\x1b[2J", 1)]), None, "not a valid"),
    ] {
        let error = get_error(&input, mechanism);
        assert!(error.contains(expected), "expected {expected:?} in {error:?}");
    }
}

#[test]
fn escapes_and_truncates_broker_text() {
    const TEXT: &str = "\x1b[2J\r\n\u{202e}";
    for input in [encode_handshake(33, &[TEXT; 1000]), encode_login(58, &TEXT.repeat(1000))] {
        let error = get_error(&input, Some(SaslMechanism::Plain));
        assert!(error.contains(r"\x1b[2J\r\n") && error.len() < 1500, "{error:?}");
        assert!(error.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()), "{error:?}");
    }
}

#[test]
fn omits_a_broker_message_that_contains_the_password() {
    let error = get_error(&encode_login(58, &format!("bad token {PASSWORD}")), Some(SaslMechanism::Plain));
    assert!(error.ends_with("wrong user or password"), "{error}");
}

#[test]
fn sends_nothing_for_invalid_credentials() {
    for (user, password) in [("", "x"), ("x", ""), ("admin\0x", "x"), ("x", "x\0")] {
        let login =
            SaslLogin { mechanism: SaslMechanism::Plain, user: user.into(), password: password.into() };
        let (result, sent) = run_discovery(&[], Some(&login));
        assert!(result.unwrap_err().to_string().contains("empty or contain NUL"));
        assert!(sent.is_empty());
    }
}

#[test]
fn truncated_or_corrupt_responses_do_not_panic() {
    let input = [encode_login(0, "text"), encode_metadata(3, &[(1, "a.test", 9092)])].concat();
    for login in SaslMechanism::ALL.map(build_login) {
        for index in 0..input.len() {
            assert!(run_discovery(&input[..index], Some(&login)).0.is_err());
            for byte in [0, 0x7f, 0x80, 0xff] {
                let mut corrupt = input.clone();
                corrupt[index] = byte;
                if let Ok(brokers) = run_discovery(&corrupt, Some(&login)).0 {
                    assert_eq!((login.mechanism, brokers.len()), (SaslMechanism::Plain, 1));
                }
            }
        }
    }
}
