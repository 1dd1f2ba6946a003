//! Logging in to a broker with SaslHandshake and SaslAuthenticate.

use std::io;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use super::client::{Client, build_malformed_error};
use super::reader::Reader;
use super::{scram, writer};
use crate::protocol::{SaslLogin, SaslMechanism};

/// From this version on, tokens are wrapped in SaslAuthenticate, whose response can report an error.
const HANDSHAKE_VERSION: i16 = 1;
const AUTHENTICATE_VERSION: i16 = 0;

/// The most bytes of a broker's text that an error message repeats.
const MAX_TEXT_LENGTH: usize = 300;

pub fn authenticate(client: &mut Client, login: &SaslLogin) -> io::Result<()> {
    let SaslLogin { mechanism, user, password } = login;
    // NUL separates PLAIN's fields, and SCRAM forbids it.
    if [user, password].iter().any(|text| text.is_empty() || text.contains('\0')) {
        return Err(io::Error::other("the SASL user and password must not be empty or contain NUL"));
    }
    select_mechanism(client, *mechanism)?;
    let mut exchange = |token: &str| exchange_token(client, login, token);
    let hash = match mechanism {
        SaslMechanism::Plain => return exchange(&format!("\0{user}\0{password}")).map(drop),
        SaslMechanism::ScramSha256 => scram::SHA_256,
        SaslMechanism::ScramSha512 => scram::SHA_512,
    };
    scram::authenticate(hash, user, password, &scram::generate_nonce()?, exchange)
}

fn select_mechanism(client: &mut Client, mechanism: SaslMechanism) -> io::Result<()> {
    let (key, name) = (ApiKey::SaslHandshake, mechanism.name());
    let disconnect_message = "the broker closed the connection at the SASL handshake: it may require TLS";
    let body =
        client.send_request(key, HANDSHAKE_VERSION, &writer::string(name, false), disconnect_message)?;
    let (code, enabled) = parse_handshake(&body).ok_or_else(|| build_malformed_error(key))?;
    Err(io::Error::other(match ResponseError::try_from_code(code) {
        None => return Ok(()),
        Some(ResponseError::UnsupportedSaslMechanism) => {
            let enabled = if enabled.is_empty() { "none".into() } else { escape_text(&enabled) };
            format!("the broker does not enable the SASL mechanism {name}; it enables: {enabled}")
        }
        Some(ResponseError::IllegalSaslState) => "the broker's listener does not use a SASL login".into(),
        Some(error) => format!("the SASL handshake failed with error code {code} ({error})"),
    }))
}

/// Returns the error code, and the enabled mechanisms joined with commas.
fn parse_handshake(body: &[u8]) -> Option<(i16, Vec<u8>)> {
    let mut reader = Reader::new(body);
    let code = reader.i16()?;
    let mechanisms: Vec<_> = (0..reader.length()?).map(|_| reader.string()).collect::<Option<_>>()?;
    Some((code, mechanisms.join(&b", "[..])))
}

fn exchange_token(client: &mut Client, login: &SaslLogin, token: &str) -> io::Result<Vec<u8>> {
    let (key, SaslLogin { mechanism, user, password }) = (ApiKey::SaslAuthenticate, login);
    let request = [&writer::length(token.len(), false), token.as_bytes()].concat();
    let disconnect_message =
        "the broker closed the connection during the SASL login: the user or password may be wrong";
    let body = client.send_request(key, AUTHENTICATE_VERSION, &request, disconnect_message)?;
    let (code, message, token) = parse_authenticate(&body).ok_or_else(|| build_malformed_error(key))?;
    let cause = match ResponseError::try_from_code(code) {
        None => return Ok(token.to_vec()),
        Some(ResponseError::SaslAuthenticationFailed) => "wrong user or password".into(),
        Some(error) => format!("error code {code} ({error})"),
    };
    let mut text = format!("the broker rejected the {} login of {user:?}: {cause}", mechanism.name());
    // A broker can echo a PLAIN token.
    if !message.is_empty() && memchr::memmem::find(message, password.as_bytes()).is_none() {
        text += &format!(" (\"{}\")", escape_text(message));
    }
    Err(io::Error::other(text))
}

/// Returns the error code, the error message and the token.
fn parse_authenticate(body: &[u8]) -> Option<(i16, &[u8], &[u8])> {
    let mut reader = Reader::new(body);
    let (code, message, token_length) = (reader.i16()?, reader.string()?, reader.length()?);
    Some((code, message, reader.take(token_length)?))
}

fn escape_text(text: &[u8]) -> String {
    let ellipsis = if text.len() > MAX_TEXT_LENGTH { "..." } else { "" };
    format!("{}{ellipsis}", text[..text.len().min(MAX_TEXT_LENGTH)].escape_ascii())
}
