//! Replacing what looks like a credential or a personal detail with random text of the same shape.
//!
//! It goes by key names and by the form of values, so it misses a secret that has neither.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// A key with one of these in it, in any letter case, has a sensitive value.
const SENSITIVE_FRAGMENTS: [&str; 16] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "apikey",
    "cookie",
    "authorization",
    "email",
    "username",
    "firstname",
    "lastname",
    "fullname",
    "surname",
    "sessionid",
];

/// So does a key with one of these as a whole word.
const SENSITIVE_WORDS: [&str; 30] = [
    "pass",
    "pwd",
    "pw",
    "psk",
    "auth",
    "session",
    "signature",
    "pin",
    "otp",
    "login",
    "mail",
    "phone",
    "mobile",
    "tel",
    "msisdn",
    "imei",
    "imsi",
    "ssn",
    "iban",
    "card",
    "cvv",
    "passport",
    "birth",
    "birthday",
    "birthdate",
    "dob",
    "street",
    "postcode",
    "patient",
    "customer",
];

/// And a key whose last word is one of these.
const SENSITIVE_LAST_WORDS: [&str; 2] = ["key", "user"];

/// A key in JSON, YAML, XML, a query or a log line, up to its value.
static KEY: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"([A-Za-z_][\w.-]*)(?:\\?["'])?[ \t]*([:=>])[ \t]*"#));
static KEY_WORD: LazyLock<Regex> = LazyLock::new(|| compile_regex("[A-Z]?[a-z]+|[A-Z]+"));
static PERSON_NAME: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"^[A-Z][a-z\x80-\xff]+(?: [A-Z][A-Za-z.'\x80-\xff-]+)+$"));

/// A JSON string with any colon after it, or a number.
static SCALAR: LazyLock<Regex> = LazyLock::new(|| compile_regex(r#""((?:[^"\\]|\\.)*)"(\s*:)?|([0-9]+)"#));

/// A JSON string with any colon after it, or a word outside one.
static STRING: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#""((?:[^"\\]|\\.)*)"(\s*:)?|([A-Za-z][\w.@/-]{3,})"#));

type Check = fn(&[u8]) -> bool;

/// The first group of each is the value, if it passes the check.
static VALUE_PATTERNS: LazyLock<Vec<(Regex, Check)>> = LazyLock::new(|| {
    let patterns: [(&str, Check); 12] = [
        (r"(?s)PRIVATE KEY-----(.*?)(?:-----END|$)", |_| true),
        (r"([\w.+%-]+@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+)", |_| true),
        (r#"://([^\s/:@"]*:[^\s/@"]+)@"#, |_| true),
        (r"(?i)\b(?:bearer|basic) ([\w.+/=~-]{8,})", |_| true),
        (r"\b(eyJ[\w-]{5,}\.[\w-]+\.[\w-]*)", |_| true),
        (r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b", |_| true),
        (r"\b([0-9a-fA-F]{32,})\b", |_| true),
        (r"([\w+/-]{20,})", is_random_token),
        (r"\b([2-6](?:[ -]?[0-9]){13,18})\b", has_luhn_checksum),
        (
            r"\b([A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?|[0-9]{3}-[0-9]{2}-[0-9]{4})\b",
            |_| true,
        ),
        (
            r"(\+[0-9](?:[ ()-]{0,2}[0-9]){7,14}|\([0-9]{3}\) ?[0-9]{3}-[0-9]{4}|\b[0-9]{3}-[0-9]{3}-[0-9]{4})\b",
            |_| true,
        ),
        (r"\b([0-9]{1,3}(?:\.[0-9]{1,3}){3})\b", is_public_address),
    ];
    patterns.map(|(pattern, check)| (compile_regex(pattern), check)).into()
});

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("the pattern is a constant")
}

/// A shorter value would also match unrelated text.
const MIN_REPEAT_LEN: usize = 4;

/// Bounds the time to search one message for repeats.
const MAX_REPEATED_VALUE_COUNT: usize = 64;

/// A value gets the same replacement each time, so that the samples repeat as the traffic does.
#[derive(Default)]
pub(super) struct Redactor {
    replacements: HashMap<Vec<u8>, Vec<u8>>,
    rng: fastrand::Rng,
}

impl Redactor {
    /// Returns the number of values that it replaced. A value's repeats in the same message are replaced too.
    pub(super) fn redact_message(&mut self, message: &mut [u8]) -> usize {
        let mut ranges = find_keyed_values(message);
        for (pattern, check) in VALUE_PATTERNS.iter() {
            let values = pattern.captures_iter(message).filter_map(|groups| groups.get(1));
            ranges.extend(values.filter(|value| check(value.as_bytes())).map(|value| value.range()));
        }
        let values =
            ranges.iter().map(|range| &message[range.clone()]).filter(|value| value.len() >= MIN_REPEAT_LEN);
        for value in BTreeSet::from_iter(values).into_iter().take(MAX_REPEATED_VALUE_COUNT) {
            ranges.extend(memchr::memmem::find_iter(message, value).map(|start| start..start + value.len()));
        }
        ranges.sort_by_key(|range| (range.start, Reverse(range.end)));
        let (mut end, mut count) = (0, 0);
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            count += usize::from(range.start >= end);
            let value = &mut message[range.start.max(end)..range.end.max(end)];
            let replacement = self
                .replacements
                .entry(value.to_vec())
                .or_insert_with(|| scramble_value(value, &mut self.rng));
            value.copy_from_slice(replacement);
            end = end.max(range.end);
        }
        count
    }

    /// The most frequent string values and words, each with its count. Replacements are left out.
    pub(super) fn list_frequent_strings(
        &self,
        messages: &[Vec<u8>],
        max_count: usize,
    ) -> Vec<(String, usize)> {
        let mut counts = HashMap::<&[u8], usize>::new();
        for groups in messages
            .iter()
            .flat_map(|message| STRING.captures_iter(message))
            .filter(|groups| groups.get(2).is_none())
        {
            let text = groups.get(1).or(groups.get(3)).map_or(&[][..], |text| text.as_bytes());
            if text.len() > 2 && text.iter().any(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii()) {
                *counts.entry(text).or_default() += 1;
            }
        }
        self.replacements.values().for_each(|replacement| _ = counts.remove(&replacement[..]));
        let mut strings = Vec::from_iter(counts);
        strings.sort_by_key(|&(text, count)| (Reverse(count), text));
        strings
            .into_iter()
            .take(max_count)
            .map(|(text, count)| (String::from_utf8_lossy(text).into(), count))
            .collect()
    }
}

fn find_keyed_values(message: &[u8]) -> Vec<Range<usize>> {
    let (mut ranges, mut covered_len) = (Vec::new(), 0);
    for groups in KEY.captures_iter(message) {
        let (start, key) = (groups.get_match().end(), &groups[1]);
        let is_name = key.len() >= 4 && key[key.len() - 4..].eq_ignore_ascii_case(b"name");
        let is_sensitive = is_sensitive_key(key);
        if start < covered_len || !is_sensitive && !is_name {
            continue;
        }
        let rest = &message[start..];
        let offset = |range: Range<usize>| start + range.start..start + range.end;
        if is_sensitive && matches!(rest.first(), Some(b'{' | b'[')) {
            let nested = &rest[..crate::json::closed_len(rest).unwrap_or(rest.len())];
            let scalars = SCALAR.captures_iter(nested).filter(|groups| groups.get(2).is_none());
            ranges.extend(
                scalars
                    .filter_map(|groups| groups.get(1).or(groups.get(3)))
                    .map(|value| offset(value.range())),
            );
            covered_len = start + nested.len();
        } else {
            let value = find_value(rest, groups[2][0]);
            covered_len = start + value.end;
            let text = &rest[value.clone()];
            match text {
                b"true" | b"false" | b"null" => {}
                _ if is_sensitive || PERSON_NAME.is_match(text) => ranges.push(offset(value)),
                // A value that is kept may hold keys of its own.
                _ => covered_len = start,
            }
        }
    }
    ranges
}

fn is_sensitive_key(key: &[u8]) -> bool {
    let words = Vec::from_iter(
        KEY_WORD.find_iter(key).map(|word| String::from_utf8_lossy(word.as_bytes()).to_ascii_lowercase()),
    );
    let joined = words.concat();
    SENSITIVE_FRAGMENTS.iter().any(|fragment| joined.contains(fragment))
        || words.iter().any(|word| SENSITIVE_WORDS.contains(&word.as_str()))
        || words.last().is_some_and(|word| SENSITIVE_LAST_WORDS.contains(&word.as_str()))
        || joined == "address"
}

/// The value at the start of `text`, without its quotes. `separator` is what followed its key.
fn find_value(text: &[u8], separator: u8) -> Range<usize> {
    // No more than this is searched, so that the time stays linear.
    let text = &text[..text.len().min(4096)];
    let find_end = |start: usize, is_end: &dyn Fn(usize) -> bool| {
        start..(start..text.len()).find(|index| is_end(*index)).unwrap_or(text.len())
    };
    match *text {
        [b'\\', b'"', ..] => find_end(2, &|index| text[index..].starts_with(b"\\\"")),
        [quote @ (b'"' | b'\''), ..] => {
            find_end(1, &|index| text[index] == quote && text[index - 1] != b'\\')
        }
        _ if separator == b'>' => find_end(0, &|index| text[index] == b'<'),
        _ => find_end(0, &|index| text[index].is_ascii_whitespace() || b",;&\"'<}]".contains(&text[index])),
    }
}

/// Letters and digits alternate in it far more than in a word or a path.
fn is_random_token(text: &[u8]) -> bool {
    let classify = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let transition_count =
        text.array_windows().filter(|[first, second]| classify(first) != classify(second)).count();
    let has_all_classes = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase]
        .iter()
        .all(|class| text.iter().any(class));
    has_all_classes && transition_count >= text.len() * 2 / 5
}

fn has_luhn_checksum(text: &[u8]) -> bool {
    let digits = text.iter().rev().filter(|byte| byte.is_ascii_digit()).map(|byte| u32::from(byte - b'0'));
    digits
        .zip([1, 2].into_iter().cycle())
        .map(|(digit, factor)| digit * factor / 10 + digit * factor % 10)
        .sum::<u32>()
        % 10
        == 0
}

fn is_public_address(text: &[u8]) -> bool {
    String::from_utf8_lossy(text).parse::<Ipv4Addr>().is_ok_and(|ip| {
        !(ip.is_private()
            || ip.is_loopback()
            || ip.is_link_local()
            || ip.octets()[0] == 0
            || ip.octets()[0] >= 224)
    })
}

/// Each letter, digit and non-ASCII character becomes another of its class. Punctuation and escapes stay.
fn scramble_value(value: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let letter_count = if value.len() >= 8 && value.iter().all(u8::is_ascii_hexdigit) { 6 } else { 26 };
    let (mut previous, mut hex_digits_left) = (0, 0u8);
    let mut scrambled = value.to_vec();
    for byte in &mut scrambled {
        let original = *byte;
        *byte = match original {
            _ if previous == b'\\' => original,
            _ if hex_digits_left > 0 => rng.digit(8) as u8,
            // A JSON number has no leading zero.
            b'0'..=b'9' => rng.u8(b'0' + u8::from(!previous.is_ascii_digit())..=b'9'),
            b'a'..=b'z' => b'a' + rng.u8(..letter_count),
            b'A'..=b'Z' => b'A' + rng.u8(..letter_count),
            0x80..=0xbf => rng.u8(0x80..=0xbf),
            _ => original,
        };
        hex_digits_left =
            if (previous, original) == (b'\\', b'u') { 4 } else { hex_digits_left.saturating_sub(1) };
        previous = if previous == b'\\' { 0 } else { original };
    }
    scrambled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact_text(text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        Redactor { rng: fastrand::Rng::with_seed(1), ..Redactor::default() }.redact_message(&mut bytes);
        String::from_utf8_lossy(&bytes).into()
    }

    #[test]
    fn each_kind_of_secret_is_replaced_and_its_surroundings_are_kept() {
        for (prefix, secret, suffix) in [
            (r#"{"id":7,"password":""#, r#"hunter two\" more"#, r#"","unit":"kPa"}"#),
            (r#"{"apiKey": ""#, "correcthorse", r#""}"#),
            (r#"{"pin":"#, "49172835", "}"),
            (r#"{"body":"{\"DB_PASS\":\""#, "swordfish", r#"\"}"}"#),
            (r#"{"credentials":{"id":""#, "operator", r#""},"site":"north"}"#),
            (r#"{"driverName":""#, "Jordan Example", r#""}"#),
            (r#"{"first_name":""#, "Zoëtrope", r#""}"#),
            ("GET /x?access_token=", "abcdefgh", "&page=2"),
            ("<Secret>", "two words", "</Secret>"),
            ("note Bearer ", "abcdefghijkl", " end"),
            ("from ", "someone@example.com", " today"),
            ("amqp://", "guest:letmein", "@broker/"),
            ("paid ", "4111 1111 1111 1111", " ok"),
            ("to ", "GB82WEST12345698765432", " ok"),
            ("call ", "+44 20 7946 0958", " now"),
            ("id ", "078-05-1120", ""),
            ("peer ", "203.0.113.254", " up"),
            ("x ", "eyJhbGciOiJIUzI1NiJ9.eyJhIjoxfQ.c2lnbmF0dXJl", ""),
            ("x ", "q7Rk2mZp9Xw4Tn8Bv3Lc6Hd1", ""),
            ("-----BEGIN PRIVATE KEY-----\n", "abcdefgh\nijklmnop", "\n-----END PRIVATE KEY-----"),
        ] {
            let original = format!("{prefix}{secret}{suffix}");
            let redacted = redact_text(&original);
            assert!(
                redacted.starts_with(prefix)
                    && redacted.ends_with(suffix)
                    && redacted.len() == original.len(),
                "{redacted}"
            );
            let remainder = &redacted[prefix.len()..redacted.len() - suffix.len()];
            assert!(
                secret
                    .split(|c: char| !c.is_alphanumeric())
                    .all(|word| word.len() < 3 || !remainder.contains(word)),
                "{redacted}"
            );
            let is_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).is_ok();
            assert_eq!(is_json(&redacted), is_json(&original), "{redacted}");
        }
    }

    #[test]
    fn a_value_is_also_replaced_where_the_message_repeats_it() {
        assert!(!redact_text(r#"{"text":"logon by jordan failed","userName":"jordan"}"#).contains("jordan"));
    }

    #[test]
    fn telemetry_is_kept() {
        let text = r#"{"name":"pump_3","time":"2027-01-09T10:00:00.123Z","ms":1799488800123,"ip":"10.0.0.7","compass":12,"auth":true,"path":"/usr/lib/systemd/system/sshd2"}"#;
        assert_eq!(redact_text(text), text);
    }

    #[test]
    fn any_bytes_are_accepted() {
        let mut rng = fastrand::Rng::with_seed(2);
        let pieces = ["pass", "name", ":", "=", ">", "\"", "\\", "{", "[", "}", "u", "é", " ", "1", "@", "'"];
        for _ in 0..5000 {
            let mut message =
                Vec::from_iter((0..rng.usize(..12)).flat_map(|_| rng.choice(pieces).unwrap().bytes()));
            let original = message.clone();
            assert!(Redactor::default().redact_message(&mut message) > 0 || message == original);
        }
    }
}
