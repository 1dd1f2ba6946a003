use zipwire::protocol::redis::Redis;

use super::*;

fn bulk(bytes: &[u8]) -> Vec<u8> {
    [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

fn aggregate(kind: char, words: &[&[u8]]) -> Vec<u8> {
    format!("{kind}{}\r\n", words.len()).bytes().chain(words.iter().flat_map(|word| bulk(word))).collect()
}

fn command(rng: &mut Rng) -> Message {
    let (value, secret) = (payload(rng), SECRET.as_bytes());
    let case = rng.u8(..10);
    let mut spelt = |name, arguments: &[&[u8]]| {
        aggregate('*', &[&[any_case(name, &mut rng.fork()).as_bytes()], arguments].concat())
    };
    match case {
        0 => Message::carrying(spelt("PUBLISH", &[b"ticks", &value]), "ticks", &value, false),
        1 => Message::carrying(spelt("SET", &[secret, &value, b"EX", b"5"]), "", &value, false),
        2 => Message {
            opened: vec![value.clone(), b"2".into()],
            ..Message::carrying(spelt("HSET", &[secret, secret, &value, secret, b"2"]), "", &value, false)
        },
        3 => Message::plain(spelt("GET", &[secret])),
        7 => Message::plain(spelt("CLUSTER", &[b"KEYSLOT", b"MIGRATESLOTS"])),
        8 => Message::plain(spelt("GET", &[b"MIGRATESLOTS"])),
        4 => {
            let logins = [
                "AUTH",
                "HELLO 3 AUTH u",
                "MIGRATE h 1 k 0 5 AUTH",
                "ACL SETUSER u",
                "CONFIG SET x",
                "SENTINEL SET m auth-pass",
                "MODULE LOADEX m.so CONFIG password",
                "CLUSTER MIGRATESLOTS SLOTSRANGE 0 9 NODE n AUTH u",
            ];
            let login = any_case(rng.choice(logins).unwrap(), rng);
            Message::login(aggregate(
                '*',
                &login.split(' ').map(str::as_bytes).chain([secret]).collect::<Vec<_>>(),
            ))
        }
        5 => {
            let name = [
                "auth",
                " \tAUTH",
                "\"AUTH\"",
                "'auth'",
                "A\"\\x55\\TH\"",
                "config\tset x",
                "cluster 'migrateslots'",
            ][rng.usize(..7)];
            Message::login(format!("{name} {SECRET}\n"))
        }
        6 => Message {
            opened: vec![b"a \"b\"\n".into()],
            ..Message::plain("set  'k\\'' \"a \\\"b\\\"\\n\"\r\n")
        },
        _ => Message::plain(
            ["\r\n", "\n", "PING\n", "*0\r\n", "*-1\r\n", "$3\r\n", "get \"open\n"][rng.usize(..7)],
        ),
    }
}

/// Any value of RESP3's, with no JSON in it.
fn value(depth: u32, rng: &mut Rng) -> String {
    let count = rng.usize(..4);
    let case = rng.u8(..if depth == 0 { 2 } else { 6 });
    let mut values = |count| (0..count).map(|_| value(depth - 1, &mut rng.fork())).collect::<String>();
    match case {
        0 => {
            ["+OK", "-ERR *2", ":-1", "_", "#t", ",1.5", "(123", "$-1", "*-1"][rng.usize(..9)].to_owned()
                + "\r\n"
        }
        1 => {
            ["$4\r\n*1\r\n", "$0\r\n", "!3\r\nERR", "=5\r\ntxt:a", "$?\r\n;2\r\n.\n\r\n;0"][rng.usize(..5)]
                .to_owned()
                + "\r\n"
        }
        2 => format!("{}{count}\r\n{}", ["*", "~", ">", "*"][count], values(count)),
        3 => format!("%{count}\r\n{}", values(2 * count)),
        4 => format!("|{count}\r\n{}", values(2 * count + 1)),
        _ => format!("{}?\r\n{}.\r\n", ["*", "~", "%", "*"][count], values(2 * count)),
    }
}

fn reply(push: char, rng: &mut Rng) -> Message {
    let (data, channel) = (payload(rng), ["ticks", "__keyspace@0__:s3cr3t"][rng.usize(..2)]);
    let pushed = |words: &[&[u8]]| {
        let bytes = aggregate(push, &[words, &[channel.as_bytes(), &data]].concat());
        Message::carrying(bytes, channel, &data, true)
    };
    match rng.u8(..8) {
        0 => pushed(&[b"message"]),
        1 => pushed(&[b"smessage"]),
        2 => pushed(&[b"pmessage", b"t*"]),
        3 => Message::carrying(bulk(&data), "", &data, false),
        4 => Message { opened: vec![b"{}".into()], ..Message::plain(aggregate('*', &[b"field", b"{}"])) },
        5 => {
            let settings = [
                "requirepass",
                "masterauth",
                "primaryauth",
                "sentinel-pass",
                "tls-key-file-pass",
                "tls-client-key-file-pass",
            ];
            Message::login(aggregate('*', &[rng.choice(settings).unwrap().as_bytes(), SECRET.as_bytes()]))
        }
        // A push would show the connection to be in RESP3.
        _ => Message::plain(format!("*1\r\n{}", value(3, rng))),
    }
}

/// The broker's direction, after the client has sent these commands.
fn replies_to(commands: &[u8]) -> Reader {
    let mut client = Reader::new(&Redis, Side::Client);
    client.read(commands, 0).unwrap();
    Reader::of(&client.session, Side::Broker)
}

#[test]
fn commands_and_replies_are_found_however_they_are_written() {
    for_seeds(|source, rng| {
        let push = if rng.bool() { '*' } else { '>' };
        let (mut reader, messages): (_, Vec<_>) = match source {
            Side::Client => (Reader::new(&Redis, source), (0..8).map(|_| command(rng)).collect()),
            Side::Broker => (replies_to(b"subscribe ticks\n"), (0..8).map(|_| reply(push, rng)).collect()),
        };
        reader.expect(&messages, rng.u64(..));
        let values: Vec<_> = (0..8).map(|_| value(3, rng).into_bytes()).collect();
        let found = replies_to(b"").read(&values.concat(), rng.u64(..)).unwrap();
        assert_eq!(found.into_iter().map(|message| message.bytes).collect::<Vec<_>>(), values);
    });
}

#[test]
fn the_reply_to_a_login_is_a_login() {
    // In `replies`, `!` stands for a login, `.` for another reply, and `>` for a push.
    for (commands, replies) in [
        ("ACL GENPASS;GET a", "!."),
        ("ACL LIST;;GET a", ">!>."),
        ("CONFIG GET module.password;ACL GETUSER u;GET a", "!!."),
        ("HELLO 3 AUTH u p;MULTI;GET a;EXEC", "!..."),
        ("MULTI;ACL LIST;GET a;EXEC;GET a", "!!!!."),
        ("SUBSCRIBE a;PUNSUBSCRIBE b;AUTH p;GET a", ">>!."),
        ("CLUSTER MIGRATESLOTS;CLUSTER SLOTS", "!."),
    ] {
        let encode_command =
            |command: &str| aggregate('*', &Vec::from_iter(command.split_whitespace().map(str::as_bytes)));
        let inline = format!("{}\n", commands.replace(';', "\n")).into_bytes();
        let expected = Vec::from_iter(replies.chars().map(|kind| match kind {
            '!' => Message::login(format!("-ERR {SECRET}\r\n")),
            '>' => Message::plain(">0\r\n"),
            _ => Message::plain(":1\r\n"),
        }));
        for stream in [inline, commands.split(';').flat_map(encode_command).collect()] {
            (0..4).for_each(|seed| replies_to(&stream).expect(&expected, seed));
        }
    }
}

#[test]
fn a_list_that_looks_like_a_push_has_no_names() {
    let list = aggregate('*', &[b"message", b"ticks", b"x"]);
    for (commands, before, is_push) in
        [("", "", false), ("SUBSCRIBE a\n", ">0\r\n", false), ("SUBSCRIBE a\n", "", true)]
    {
        let mut reader = replies_to(commands.as_bytes());
        reader.read(&[before.as_bytes(), &list].concat(), 0).unwrap();
        assert_eq!(reader.has_name(b"$5\r\nticks\r\n"), is_push);
    }
}

#[test]
fn a_snapshot_has_no_line_end_and_no_limit() {
    let (mark, data) = ("0123456789".repeat(4), mixture(1, 3000));
    let marked =
        [format!("$EOF:{mark}\r\n").as_bytes(), &data, &mark.as_bytes()[..39], b"!", mark.as_bytes()]
            .concat();
    for snapshot in [[&b"$3000\r\n"[..], &data].concat(), marked] {
        for seed in 0..20 {
            let session = Framing::new(&Redis, 100).open();
            Reader::of(&session, Side::Client).read(b"PSYNC ? -1\r\n", seed).unwrap();
            let sent = [&b"\n"[..], b"+FULLRESYNC 1 0\r\n", b"\n", &snapshot, b"*1\r\n$4\r\nPING\r\n"];
            let found = Reader::of(&session, Side::Broker).read(&sent.concat(), seed).unwrap();
            assert_eq!(found.iter().map(|message| &message.bytes).collect::<Vec<_>>(), sent);
        }
    }
}

#[test]
fn only_a_request_for_replication_compression_is_rewritten() {
    let encode_command =
        |command: &str| aggregate('*', &Vec::from_iter(command.split(' ').map(str::as_bytes)));
    let oversized = format!("REPLCONF capa lz4 ip-address {}", "h".repeat(5000));
    // `!` stands for the suffix that is added.
    let commands = [
        "REPLCONF compression! 3",
        "replconf rdb-only 1 compression! 22",
        "REPLCONF capa eof capa lz4! capa psync2 capa zstd!",
        "REPLCONF ip-address lz4 ip-address compression",
        "REPLCONF ACK 100",
        "REPLCONF",
        "REPLCONX capa lz4",
        "SET compression 3",
        &oversized,
    ];
    let [sent, expected] = ["", "-declined-by-zipwire"]
        .map(|suffix| commands.map(|command| encode_command(&command.replace('!', suffix))));
    for seed in 0..50 {
        // A pair or a tunnel rewrites at both ends.
        for stream in [sent.concat(), expected.concat()] {
            let messages = Reader::new(&Redis, Side::Client).read(&stream, seed).unwrap();
            assert_eq!(Vec::from_iter(messages.into_iter().map(|message| message.bytes)), expected);
        }
    }
}

#[test]
fn limits_are_exact_and_counted_nesting_has_none() {
    let nested = |opening: &str, depth| opening.repeat(depth).into_bytes();
    assert_eq!(
        replies_to(b"").read(&[&nested("*1\r\n", 100_000)[..], b":1\r\n"].concat(), 1).unwrap().len(),
        1
    );
    assert!(replies_to(b"").read(&nested("*?\r\n", 128), 1).is_ok());
    assert!(refusal(&Redis, Side::Broker, &nested("*?\r\n", 129)).contains("128 deep"));
    assert_eq!(replies_to(b"").read(&bulk(&vec![0; (1 << 20) - 12]), 1).unwrap().len(), 1);
    for too_large in ["$1048565\r\n", "*99999999999999999999999\r\n"] {
        assert!(refusal(&Redis, Side::Broker, too_large.as_bytes()).contains("max_message"));
    }
    assert!(refusal(&Redis, Side::Client, b"*1\r\n$x\r\n").contains("not a number"));
    assert!(refusal(&Redis, Side::Client, &[b'a'; (1 << 20) + 1]).contains("over 1 MiB"));
}
