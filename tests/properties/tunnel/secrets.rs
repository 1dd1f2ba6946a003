//! What the sizes of records may not give away.

use super::*;

const SECRET: &str = "q8Zk3vTn61bXw0LmRc5yHd2JfGs79PaE";

/// What two messages cost, when the second holds a right guess at the first and when it doesn't.
/// Each is the sum for two secrets, so it doesn't matter if one is harder to compress.
fn costs(coding: &Coding, pause: Duration, pack: impl Fn(usize, &str) -> MessageBatch) -> [usize; 2] {
    let other = &*SECRET.chars().rev().collect::<String>();
    let cost = |secret, guess| {
        let mut simulation = create_simulation(coding);
        let streams = [(); 2].map(|()| simulation.open(DIALLER, "service"));
        simulation.run_for(SECOND);
        simulation.measure_cost(LISTENER, |simulation| {
            simulation.write(LISTENER, streams[0], pack(0, secret));
            if !pause.is_zero() {
                simulation.run_for(pause);
            }
            simulation.write(LISTENER, streams[1], pack(1, guess));
        })
    };
    [cost(SECRET, SECRET) + cost(other, other), cost(SECRET, other) + cost(other, SECRET)]
}

#[test]
fn only_a_shared_history_lets_one_message_shrink_another() {
    for coding in list_codings().into_iter().filter(|coding| coding.compression != Compression::None) {
        for (name, pause) in PUB_SUB.into_iter().flat_map(|name| [(name, ms(0)), (name, ms(100))]) {
            let [right, wrong] = costs(&coding, pause, |index, value| {
                let payload = format!(r#"{{"from":{index},"token":"{value}"}}"#);
                Pump::subscribed(protocol(name), Side::Broker).pack(&delivery(
                    name,
                    "a",
                    1,
                    payload.as_bytes(),
                ))
            });
            // In one range code, two messages share the rounding to a byte.
            let rounding = if coding.compression == Compression::Predict && pause.is_zero() { 2 } else { 0 };
            assert_eq!(
                right.abs_diff(wrong) > rounding,
                coding.history == History::Shared,
                "{coding:?}, {name}: {right}, {wrong}"
            );
        }
    }
}

#[test]
fn a_login_is_in_no_history() {
    type Login = fn(&str) -> Vec<u8>;
    let logins: [(_, Login); 3] = [
        ("mqtt", |secret| [b"\x10\x2e\0\x04MQTT\x04\x02\0\0\0\x22--", secret.as_bytes()].concat()),
        ("nats", |secret| format!("CONNECT {{\"pass\":\"{secret}\"}}\r\n").into()),
        ("redis", |secret| format!("AUTH {secret}\r\n").into()),
    ];
    for (coding, (name, login)) in
        list_codings().iter().flat_map(|coding| logins.map(|login| (coding, login)))
    {
        // The login before the guess, and after it.
        for place in 0..2 {
            let [right, wrong] = costs(coding, ms(0), |index, value| {
                let session = Framing::new(protocol(name), 1 << 20).open();
                if index == place {
                    Pump::new(&session, Side::Client).pack(&login(value))
                } else {
                    create_message(value.as_bytes())
                }
            });
            assert_eq!(right, wrong, "{coding:?}, {name}");
        }
    }
}
