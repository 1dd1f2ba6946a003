//! Which deliveries cross once. Payloads are noise, so only a copy can be small.

use super::*;

const LEN: usize = 1000;

struct Broker {
    simulation: Simulation,
    protocol: &'static str,
    pumps: Vec<Pump>,
}

impl Broker {
    /// With a subscriber for each of `services`.
    fn new(name: &'static str, history: History, services: &[&str]) -> Self {
        let mut simulation = create_simulation(&create_coding(Compression::None, history));
        services.iter().for_each(|service| _ = simulation.open(DIALLER, service));
        simulation.run_for(SECOND);
        let pumps = services.iter().map(|_| Pump::subscribed(protocol(name), Side::Broker)).collect();
        let mut broker = Self { simulation, protocol: name, pumps };
        broker.crossings(1, &Vec::from_iter((0..services.len()).map(|stream| (stream, "welcome", 0))));
        broker
    }

    /// How many payloads cross for these deliveries: a stream, a topic and a payload's seed.
    fn crossings(&mut self, len: usize, deliveries: &[(usize, &str, u64)]) -> usize {
        let cost = self.simulation.measure_cost(LISTENER, |simulation| {
            for &(stream, topic, seed) in deliveries {
                let bytes = delivery(self.protocol, topic, stream as u8 / 2, &noise(seed, len));
                simulation.write(LISTENER, stream, self.pumps[stream].pack(&bytes));
            }
        });
        assert!(deliveries.iter().all(|(stream, ..)| self.simulation.has_delivered_all(*stream)));
        cost / len
    }
}

#[test]
fn a_message_crosses_once_for_all_subscribers_in_any_interleaving() {
    for (seed, name) in PUB_SUB.repeat(4).into_iter().enumerate() {
        let history = [History::Names, History::Shared][seed % 2];
        let (mut broker, mut rng) =
            (Broker::new(name, history, &["a"; 4]), fastrand::Rng::with_seed(seed as u64));
        let (mut turns, mut sent) = ([0, 1, 2, 3].repeat(10), [0; 4]);
        match seed % 3 {
            0 => turns.sort(),
            1 => rng.shuffle(&mut turns),
            _ => {}
        }
        let next = |stream: usize| {
            sent[stream] += 1;
            (stream, "ticks", sent[stream])
        };
        let len = [5000, 40_000][seed / 10];
        assert_eq!(broker.crossings(len, &Vec::from_iter(turns.into_iter().map(next))), 10, "{name} {seed}");
    }
}

#[test]
fn nothing_else_is_a_copy() {
    for name in PUB_SUB {
        let crossings = |history, second| {
            Broker::new(name, history, &["a", "a", "b"]).crossings(LEN, &[(0, "ticks", 1), second])
        };
        assert_eq!(crossings(History::Names, (1, "ticks", 1)), 1, "{name}");
        assert_eq!(crossings(History::Message, (1, "ticks", 1)), 2, "{name} under `message`");
        assert_eq!(crossings(History::Names, (0, "ticks", 1)), 2, "{name} to the same stream");
        assert_eq!(crossings(History::Names, (2, "ticks", 1)), 2, "{name} across services");
        assert_eq!(crossings(History::Names, (1, "tocks", 1)), 2, "{name} on another topic");
    }
}

#[test]
fn an_original_lasts_for_two_seconds() {
    let mut broker = Broker::new("mqtt", History::Names, &["a"; 3]);
    assert_eq!(broker.crossings(LEN, &[(0, "ticks", 1)]), 1);
    broker.simulation.run_for(ms(1400));
    assert_eq!(broker.crossings(LEN, &[(1, "ticks", 1)]), 0);
    assert_eq!(broker.crossings(LEN, &[(2, "ticks", 1)]), 1);
}

#[test]
fn a_guess_at_most_of_a_large_payload_is_no_copy_of_any_slice() {
    let mut broker = Broker::new("mqtt", History::Names, &["a"; 2]);
    let cost = broker.simulation.measure_cost(LISTENER, |simulation| {
        for (stream, pump) in broker.pumps.iter_mut().enumerate() {
            let payload = [noise(1, 50_000), vec![stream as u8]].concat();
            simulation.write(LISTENER, stream, pump.pack(&delivery("mqtt", "ticks", 0, &payload)));
        }
    });
    assert!(cost > 100_000);
}

#[test]
fn both_ends_forget_the_same_originals_when_there_are_too_many() {
    let mut broker = Broker::new("mqtt", History::Names, &["a"; 2]);
    broker.simulation.path.rate = 1_000_000_000;
    for round in 0..12 {
        let deliveries =
            Vec::from_iter((0..100).map(|index| (index % 2, "ticks", round * 50 + index as u64 / 2)));
        assert_eq!(broker.crossings(30_000, &deliveries), 50);
    }
}
