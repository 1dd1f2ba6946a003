//! The client side of SCRAM (RFC 5802), without channel binding.
//!
//! Kafka hashes a password's UTF-8 bytes without SASLprep, so this does too.

use std::io;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use aws_lc_rs::{digest, hmac, pbkdf2, rand};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

/// No channel binding, and no authorization identity.
const GS2_HEADER: &str = "n,,";

/// Fewer make the proof cheap to brute-force, and more stall the client. Kafka allows up to 16,384.
const ITERATION_RANGE: RangeInclusive<u32> = 4096..=1_000_000;

#[derive(Clone, Copy)]
pub struct Hash {
    hmac: hmac::Algorithm,
    pbkdf2: pbkdf2::Algorithm,
}

pub const SHA_256: Hash = Hash { hmac: hmac::HMAC_SHA256, pbkdf2: pbkdf2::PBKDF2_HMAC_SHA256 };
pub const SHA_512: Hash = Hash { hmac: hmac::HMAC_SHA512, pbkdf2: pbkdf2::PBKDF2_HMAC_SHA512 };

/// The server-first-message.
struct Challenge<'a> {
    text: &'a str,
    nonce: &'a str,
    salt: Vec<u8>,
    iteration_count: NonZeroU32,
}

pub fn generate_nonce() -> io::Result<String> {
    let mut bytes = [0; 24];
    rand::fill(&mut bytes).map_err(|_| io::Error::other("cannot generate a random SCRAM nonce"))?;
    Ok(BASE64.encode(bytes))
}

/// `exchange` sends one message and returns the server's response.
pub fn authenticate(
    hash: Hash,
    user: &str,
    password: &str,
    client_nonce: &str,
    mut exchange: impl FnMut(&str) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    let client_first = format!("n={},r={client_nonce}", user.replace('=', "=3D").replace(',', "=2C"));
    let server_first = exchange(&format!("{GS2_HEADER}{client_first}"))?;
    let challenge = parse_challenge(&server_first)
        .ok_or_else(|| io::Error::other("the broker's SCRAM challenge is malformed"))?;
    validate_challenge(&challenge, client_nonce)?;

    let client_final = format!("c={},r={}", BASE64.encode(GS2_HEADER), challenge.nonce);
    let auth_message = format!("{client_first},{},{client_final}", challenge.text);
    let salted_password = derive_salted_password(hash, password, &challenge);
    let proof = compute_proof(hash, &salted_password, &auth_message);
    let server_final = exchange(&format!("{client_final},p={}", BASE64.encode(proof)))?;
    verify_signature(hash, &salted_password, &auth_message, &server_final)
}

/// A mandatory extension (`m=`) precedes the nonce, so it fails here, as the RFC requires.
fn parse_challenge(message: &[u8]) -> Option<Challenge<'_>> {
    let text = str::from_utf8(message).ok()?;
    let mut attributes = text.split(',');
    let [nonce, salt, count] = ["r=", "s=", "i="].map(|name| attributes.next()?.strip_prefix(name));
    let salt = BASE64.decode(salt?).ok().filter(|salt| !salt.is_empty())?;
    Some(Challenge { text, nonce: nonce?, salt, iteration_count: count?.parse().ok()? })
}

fn validate_challenge(challenge: &Challenge, client_nonce: &str) -> io::Result<()> {
    if challenge.nonce.strip_prefix(client_nonce).is_none_or(str::is_empty) {
        return Err(io::Error::other("the broker's SCRAM nonce does not extend the client's nonce"));
    }
    let count = challenge.iteration_count.get();
    if !ITERATION_RANGE.contains(&count) {
        let (min, max) = ITERATION_RANGE.into_inner();
        return Err(io::Error::other(format!(
            "the broker's SCRAM iteration count is {count}, outside the range {min} to {max}"
        )));
    }
    Ok(())
}

fn derive_salted_password(hash: Hash, password: &str, challenge: &Challenge) -> hmac::Key {
    let mut key = vec![0; hash.hmac.digest_algorithm().output_len()];
    pbkdf2::derive(hash.pbkdf2, challenge.iteration_count, &challenge.salt, password.as_bytes(), &mut key);
    hmac::Key::new(hash.hmac, &key)
}

fn compute_proof(hash: Hash, salted_password: &hmac::Key, auth_message: &str) -> Vec<u8> {
    let client_key = hmac::sign(salted_password, b"Client Key");
    let stored_key = digest::digest(hash.hmac.digest_algorithm(), client_key.as_ref());
    let signature = hmac::sign(&hmac::Key::new(hash.hmac, stored_key.as_ref()), auth_message.as_bytes());
    client_key.as_ref().iter().zip(signature.as_ref()).map(|(left, right)| left ^ right).collect()
}

fn verify_signature(
    hash: Hash,
    salted_password: &hmac::Key,
    auth_message: &str,
    server_final: &[u8],
) -> io::Result<()> {
    let attribute = server_final.split(|byte| *byte == b',').next().unwrap_or_default();
    if attribute.starts_with(b"e=") {
        return Err(io::Error::other("the broker rejected the SCRAM proof: wrong user or password"));
    }
    let signature = attribute.strip_prefix(b"v=").and_then(|encoded| BASE64.decode(encoded).ok());
    let signature = signature.ok_or_else(|| io::Error::other("the broker's SCRAM signature is malformed"))?;
    let server_key = hmac::Key::new(hash.hmac, hmac::sign(salted_password, b"Server Key").as_ref());
    hmac::verify(&server_key, auth_message.as_bytes(), &signature).map_err(|_| {
        io::Error::other("the broker's SCRAM signature is wrong, so it does not hold this user's credentials")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    // The example in section 3 of RFC 7677.
    const CLIENT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const SERVER_FIRST: &str =
        "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
    const CLIENT_FINAL: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                                p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
    const SERVER_FINAL: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

    /// Returns the result, and the client's messages.
    fn run_exchange(user: &str, responses: [&str; 2]) -> (Result<(), String>, Vec<String>) {
        let mut sent = Vec::new();
        let result = authenticate(SHA_256, user, "pencil", CLIENT_NONCE, |message| {
            sent.push(message.to_owned());
            Ok(responses[sent.len() - 1].into())
        });
        (result.map_err(|error| error.to_string()), sent)
    }

    #[test]
    fn matches_the_rfc_7677_test_vector() {
        let (result, sent) = run_exchange("user", [SERVER_FIRST, SERVER_FINAL]);
        assert_eq!(result, Ok(()));
        assert_eq!(sent, ["n,,n=user,r=rOprNGfwEbeRWgbNEkqO", CLIENT_FINAL]);
    }

    #[test]
    fn escapes_the_user_name() {
        let (_, sent) = run_exchange("a=2C,b", [SERVER_FIRST, SERVER_FINAL]);
        assert_eq!(sent[0], format!("n,,n=a=3D2C=2Cb,r={CLIENT_NONCE}"));
    }

    #[test]
    fn sends_no_proof_for_an_invalid_challenge() {
        for (original, replacement, expected) in [
            ("r=rOpr", "r=xOpr", "nonce"),
            ("%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0", "", "nonce"),
            ("4096", "4095", "iteration count is 4095"),
            ("4096", "1000001", "iteration count is 1000001"),
            ("4096", "0", "malformed"),
            ("4096", "99999999999", "malformed"),
            (",i=4096", "", "malformed"),
            ("W22ZaJ0SNY7soEsUEjb6gQ==", "", "malformed"),
            ("W22Z", "????", "malformed"),
            ("r=", "m=extension,r=", "malformed"),
            (SERVER_FIRST, "", "malformed"),
        ] {
            let challenge = SERVER_FIRST.replace(original, replacement);
            let (result, sent) = run_exchange("user", [&challenge, SERVER_FINAL]);
            assert!(result.as_ref().unwrap_err().contains(expected), "{challenge}: {result:?}");
            assert_eq!(sent.len(), 1, "{challenge}");
        }
    }

    #[test]
    fn rejects_an_invalid_server_signature() {
        for (server_final, expected) in [
            (SERVER_FINAL.replace("6rri", "7rri").as_str(), "signature is wrong"),
            (&SERVER_FINAL[..10], "signature is wrong"),
            ("v=", "signature is wrong"),
            ("v=?", "malformed"),
            ("", "malformed"),
            ("e=invalid-proof", "wrong user or password"),
        ] {
            let (result, _) = run_exchange("user", [SERVER_FIRST, server_final]);
            assert!(result.as_ref().unwrap_err().contains(expected), "{server_final}: {result:?}");
        }
    }

    #[test]
    fn generates_distinct_nonces() {
        assert_ne!(generate_nonce().unwrap(), generate_nonce().unwrap());
    }
}
