//! Every type of message of every protocol, with placeholders for the bytes of its values.
//!
//! In a template, `~` stands for a byte of text and `?` for any byte.

use kafka_protocol::messages::ApiKey;
use zipwire::protocol::Side::{self, Broker, Client};

/// What `~` and `?` become. No length in these messages has either byte.
pub const TEXT: u8 = 0xfd;
pub const BINARY: u8 = 0xfe;

pub const PAYLOAD: &[u8] = b"????????";
const JSON: &[u8] = br#"{"id":"~~~~","count":"~","tags":["~~"]}"#;
const PAYLOADS: [&[u8]; 4] = [b"", b"?", PAYLOAD, JSON];

/// Messages whose values are filled in alike, such as a request and its response.
pub type Exchange = Vec<(Side, Vec<u8>)>;

/// The exchanges of each kind of connection.
pub fn list_exchanges(protocol: &str) -> Vec<Vec<Exchange>> {
    let bodies = || PAYLOADS.into_iter().map(parse_template);
    match protocol {
        "mqtt" => vec![list_mqtt(4), list_mqtt(5)],
        "nats" => vec![list_nats()],
        "redis" => vec![list_redis('*'), list_redis('>')],
        "amqp" => vec![list_amqp()],
        "kafka" => vec![list_kafka()],
        "smf" | "auto" => vec![list_smf()],
        "length32" => vec![send_both_ways(bodies().map(|body| prefix_length(&body)))],
        "lines" | "raw" => {
            vec![send_both_ways([&b"~\n"[..], b"key~~~~\r\n", &[JSON, b"\n"].concat()].map(parse_template))]
        }
        other => panic!("add the messages of {other}"),
    }
}

fn parse_template(template: impl AsRef<[u8]>) -> Vec<u8> {
    let parse_byte = |byte: &u8| match *byte {
        b'~' => TEXT,
        b'?' => BINARY,
        other => other,
    };
    template.as_ref().iter().map(parse_byte).collect()
}

fn send_from(source: Side, messages: impl IntoIterator<Item = Vec<u8>>) -> Vec<Exchange> {
    messages.into_iter().map(|message| vec![(source, message)]).collect()
}

fn send_both_ways(messages: impl IntoIterator<Item = Vec<u8>>) -> Vec<Exchange> {
    messages.into_iter().map(|message| vec![(Client, message.clone()), (Broker, message)]).collect()
}

fn encode_length(len: usize) -> [u8; 4] {
    (len as u32).to_be_bytes()
}

fn prefix_length(body: &[u8]) -> Vec<u8> {
    [&encode_length(body.len()), body].concat()
}

fn list_mqtt(version: u8) -> Vec<Exchange> {
    let encode_packet = |first_byte: u8, fields: &[&[u8]]| {
        let body = parse_template(fields.concat());
        [vec![first_byte, body.len() as u8], body].concat()
    };
    // A user property, and correlation data.
    let [properties, publish_properties]: [&[u8]; 2] = match version {
        5 => [b"\x0a\x26\0\x01~\0\x04~~~~", b"\x07\x09\0\x04????"],
        _ => [b"", b""],
    };
    let connect = encode_packet(0x10, &[b"\0\x04MQTT", &[version], b"\x02??", properties, b"\0\x04~~~~"]);
    let publishes = PAYLOADS.into_iter().flat_map(|payload| {
        [(0x30, &b""[..]), (0x32, b"??"), (0x35, b"??")].map(|(first_byte, id)| {
            encode_packet(first_byte, &[b"\0\x03a/b", id, publish_properties, payload])
        })
    });
    let reason: &[u8] = if version == 5 { b"?" } else { b"" };
    let acknowledgements =
        [0x40, 0x50, 0x62, 0x70].map(|first_byte| encode_packet(first_byte, &[b"??", reason, properties]));
    let from_client = [
        encode_packet(0x82, &[b"??", properties, b"\0\x04~~~~?"]),
        encode_packet(0xa2, &[b"??", properties, b"\0\x04~~~~"]),
        encode_packet(0xc0, &[]),
    ];
    let from_broker = [
        encode_packet(0x90, &[b"??", properties, b"??"]),
        encode_packet(0xb0, &[b"??", properties, reason]),
        encode_packet(0xd0, &[]),
    ];
    [
        vec![vec![(Client, connect), (Broker, encode_packet(0x20, &[b"??", properties]))]],
        send_both_ways(publishes.chain(acknowledgements)),
        send_from(Client, from_client),
        send_from(Broker, from_broker),
        send_both_ways([0xf0, 0xe0].map(|first_byte| encode_packet(first_byte, &[reason, properties]))),
    ]
    .concat()
}

fn list_nats() -> Vec<Exchange> {
    let encode_messages = |start: &str| {
        let headers = if start.starts_with('H') { "NATS/1.0\r\nId: ~~~~\r\n\r\n" } else { "" };
        let headers_len = if headers.is_empty() { String::new() } else { format!("{} ", headers.len()) };
        PAYLOADS.map(|payload| {
            let head = format!("{start} {headers_len}{}\r\n{headers}", headers.len() + payload.len());
            parse_template([head.as_bytes(), payload, b"\r\n"].concat())
        })
    };
    let encode_line = |line: &str| parse_template(format!("{line}\r\n"));
    let from_client = ["PUB a.b", "PUB a.b ~~~~", "PUB _INBOX.~~~~", "HPUB a.b", "HPUB $KV.~~ ~~~~"];
    let from_broker = ["MSG a.b ~", "MSG a.c ~~ ~~~~", "MSG _INBOX.~~ ~", "HMSG a.d ~", "HMSG $KV.~~ ~ ~~~~"];
    [
        send_from(Broker, [r#"INFO {"nonce":"~~~~"}"#, "+OK", "-ERR '~~~~'", "-ERR ~"].map(encode_line)),
        send_from(
            Client,
            [r#"CONNECT {"pass":"~~~~"}"#, "SUB ~~~ ~", "SUB ~ ~~ ~~", "UNSUB ~", "UNSUB ~ ~~"]
                .map(encode_line),
        ),
        send_both_ways(["PING", "PONG", "LS+ ~~~", "LS+ ~~ ~~ ~", "LS- ~~~", "RS+ ~ ~~"].map(encode_line)),
        send_both_ways(["LMSG a.e ~~~~", "RMSG ~ ~~~"].into_iter().flat_map(encode_messages)),
        // Those with headers come last, since deflate refers only to the latest use of a name.
        send_from(Client, from_client.into_iter().flat_map(encode_messages)),
        send_from(Broker, from_broker.into_iter().flat_map(encode_messages)),
    ]
    .concat()
}

/// `push_kind` is `*` in RESP2 and `>` in RESP3.
fn list_redis(push_kind: char) -> Vec<Exchange> {
    let encode_string =
        |word: &[u8]| [format!("${}\r\n", word.len()).as_bytes(), &parse_template(word), b"\r\n"].concat();
    let encode_aggregate = |kind: char, text: &str, payload: Option<&[u8]>| {
        let words = Vec::from_iter(text.split(' ').map(str::as_bytes).chain(payload));
        let count = format!("{kind}{}\r\n", words.len());
        Vec::from_iter(count.bytes().chain(words.into_iter().flat_map(encode_string)))
    };
    let encode_with_payloads = |kind, texts: &[&str]| {
        Vec::from_iter(
            texts.iter().flat_map(|text| PAYLOADS.map(|payload| encode_aggregate(kind, text, Some(payload)))),
        )
    };
    let commands = [
        "PING",
        "GET key~",
        "GET ????",
        "MGET ?? ????",
        "EXPIRE ?? ~~",
        "INCRBY ? ~",
        "SET ?? ???? EX ~",
        "CLUSTER ~~~~",
        "REPLCONF ACK ~~",
        "SUBSCRIBE ????",
    ];
    let writes = [
        "SET key~",
        "SETEX ?? ~~",
        "HSET ?? ????",
        "LPUSH ?? ????",
        "XADD ?? ~ ??",
        "PUBLISH a",
        "EVAL ~~~~ ~",
    ];
    let replies = [
        "+OK",
        "+~~~~",
        "-ERR ~~~~",
        ":~",
        ":~~~~",
        "$-1",
        "*-1",
        "*0",
        "_",
        "#~",
        ",~~",
        "(~~~~",
        "!4\r\n????",
        "=6\r\ntxt:??",
        "*2\r\n:~\r\n$2\r\n??",
        "%1\r\n+~\r\n:~~",
        "|1\r\n+~\r\n:~\r\n:~~",
    ];
    let pushes = ["message a", "smessage b", "pmessage ~~ c", "message __keyspace@0__:~~~~", "invalidate"];
    [
        vec![vec![(Client, encode_aggregate('*', "AUTH ????", None)), (Broker, parse_template("-~~~~\r\n"))]],
        send_from(Client, commands.map(|command| encode_aggregate('*', command, None))),
        send_from(Client, ["GET key~\r\n", "SET ~~ ~~~~\n"].map(parse_template)),
        send_from(Client, encode_with_payloads('*', &writes)),
        send_from(Broker, replies.map(|reply| parse_template(format!("{reply}\r\n")))),
        send_from(Broker, PAYLOADS.map(encode_string)),
        send_from(Broker, encode_with_payloads(push_kind, &pushes)),
        // A snapshot, and a replicated command.
        vec![vec![
            (Client, encode_aggregate('*', "PSYNC ~~~~ ~", None)),
            (Broker, parse_template("$8\r\n????????")),
        ]],
        send_from(Broker, encode_with_payloads('*', &["SET key~"])),
    ]
    .concat()
}

fn list_amqp() -> Vec<Exchange> {
    let encode_frame =
        |kind: u8, contents: &[u8]| [&[kind, BINARY, BINARY], &prefix_length(contents)[..], b"\xce"].concat();
    let encode_method = |class: u8, method: u8, arguments: &[u8]| {
        encode_frame(1, &[&[0, class, 0, method], &parse_template(arguments)[..]].concat())
    };
    let encode_contents = |method: u8, arguments: &[u8]| {
        // The last body takes two frames.
        [&[][..], &[&b"?"[..]], &[PAYLOAD], &[JSON], &[PAYLOAD, b"????"]].map(|parts| {
            let size = (parts.concat().len() as u64).to_be_bytes();
            let header = [b"\0\x3c\0\0", &size[..], &parse_template(b"\0\x80\x04~~~~")].concat();
            let bodies = parts.iter().flat_map(|part| encode_frame(3, &parse_template(part)));
            [encode_method(60, method, arguments), encode_frame(2, &header), bodies.collect()].concat()
        })
    };
    // By class: connection, channel, exchange, queue, basic, confirm and tx.
    let methods: [(u8, &[u8]); 7] = [
        (10, &[10, 11, 20, 21, 30, 31, 40, 41, 50, 51, 60, 61, 70, 71]),
        (20, &[10, 11, 20, 21, 40, 41]),
        (40, &[10, 11, 20, 21, 30, 31, 40, 51]),
        (50, &[10, 11, 20, 21, 30, 31, 40, 41, 50, 51]),
        (60, &[10, 11, 20, 21, 30, 31, 70, 72, 80, 90, 100, 110, 111, 120]),
        (85, &[10, 11]),
        (90, &[10, 11, 20, 21, 30, 31]),
    ];
    let without_content = methods.into_iter().flat_map(|(class, methods)| {
        methods.iter().map(move |&method| encode_method(class, method, &PAYLOAD[..usize::from(method) % 9]))
    });
    [
        send_from(Client, [b"AMQP\0\0\x09\x01".into()]),
        send_both_ways(without_content.chain([encode_frame(8, b"")])),
        send_from(Client, encode_contents(40, b"??\x01x\x01a?")),
        send_from(Client, encode_contents(40, b"??\0\x08amq.~~~~?")),
        send_from(Broker, encode_contents(50, b"??\x04~~~~\x01x\x01b")),
        send_from(Broker, encode_contents(60, b"\x04~~~~?????????\x01x\x01c")),
        send_from(Broker, encode_contents(71, b"?????????\x01x\x01d????")),
    ]
    .concat()
}

fn list_kafka() -> Vec<Exchange> {
    let encode_exchange = |key: ApiKey, version: u8, [request, response]: [&[u8]; 2]| {
        let correlation = [BINARY; 4];
        let header = [&[0, key as u8, 0, version][..], &correlation, &parse_template(b"\0\x02~~")].concat();
        vec![
            (Client, prefix_length(&[&header, request].concat())),
            (Broker, prefix_length(&[&correlation, &b"\0"[..], response].concat())),
        ]
    };
    let with_records = PAYLOADS.into_iter().flat_map(|payload| {
        let encode_topic = |partition: &[u8]| {
            let start = parse_template([b"\0\0\0\x01\0\x06topics\0\0\0\x01", partition].concat());
            [start, prefix_length(&parse_template(payload))].concat()
        };
        let produce = [parse_template(b"\xff\xff\0\x01????"), encode_topic(b"????")].concat();
        let fetched = [parse_template(b"???"), encode_topic(b"??????????????????????\0\0\0\0")].concat();
        let opaque = parse_template(PAYLOAD);
        [
            encode_exchange(ApiKey::Produce, 3, [&produce, &opaque]),
            encode_exchange(ApiKey::Fetch, 4, [&opaque, &fetched]),
        ]
    });
    // The framer reads only the headers of the others.
    let others = ApiKey::iter().filter(|key| !matches!(key, ApiKey::Produce | ApiKey::Fetch));
    let others = others
        .map(|key| encode_exchange(key, 1, [&prefix_length(&parse_template(PAYLOADS[key as usize % 4])); 2]));
    with_records.chain(others).collect()
}

fn list_smf() -> Vec<Exchange> {
    let encode_message = |protocol: u8, parameters: &[u8], payload: &[u8]| {
        let header_len = 12 + parameters.len();
        let lengths = [header_len, header_len + payload.len()].map(encode_length).concat();
        [vec![3, protocol, BINARY, BINARY], lengths, parse_template([parameters, payload].concat())].concat()
    };
    let parameters: [&[u8]; 3] = [b"", b"\x18\x06a/b\0\x11\x06????", b"\x18\x0c#P2P/~~~~\0"];
    let messages = parameters
        .into_iter()
        .flat_map(|parameters| PAYLOADS.map(|payload| encode_message(0x8d, parameters, payload)));
    // Flow control, keepalives and subscriptions, with and without a body.
    let controls = [0x89, 0x8a, 0x8b, 0x8f].into_iter().flat_map(|protocol| {
        [(&b""[..], &b""[..]), (b"\x11\x06????", b""), (b"", PAYLOAD)]
            .map(|(parameters, body)| encode_message(protocol, parameters, body))
    });
    send_both_ways([encode_message(0x8c, b"", PAYLOAD)].into_iter().chain(messages).chain(controls))
}
