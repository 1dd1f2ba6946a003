//! Seeded schedules of all that can happen to streams and their link.

use fastrand::Rng;
use zipwire::message::Urgency;

use super::*;

struct Schedule {
    simulation: Simulation,
    rng: Rng,
    /// For each stream: its protocol, a pump at each end, and whether an end gave it up.
    streams: Vec<(&'static str, [Pump; 2], bool)>,
}

impl Schedule {
    fn open(&mut self, at: usize) {
        let name = PUB_SUB[self.rng.usize(..PUB_SUB.len()).saturating_sub(self.rng.usize(..3))];
        let side = |end| if end == at { Side::Client } else { Side::Broker };
        self.simulation.open(at, name);
        self.streams.push((name, [0, 1].map(|end| Pump::subscribed(protocol(name), side(end))), false));
    }

    fn can_send(&self, at: usize, stream: usize) -> bool {
        let application = self.simulation.get_application(at, stream);
        !application.should_finish && !application.is_closed
    }

    fn payload(&mut self) -> Vec<u8> {
        let most = [2, 8, 100, 100, 100, 3000, 3000, 40_000, 40_000, 400_000][self.rng.usize(..10)];
        let len = self.rng.usize(1..most);
        if self.rng.bool() { noise(self.rng.u64(..), len) } else { mixture(self.rng.u64(..), len) }
    }

    fn send(&mut self, at: usize, stream: usize) {
        let kind = [Kind::Message, Kind::Unframed, Kind::Login][self.rng.usize(..3)];
        let mut batch = create_batch(&self.payload(), kind);
        batch.urgency = [Urgency::Low, Urgency::Opening, Urgency::Normal][self.rng.usize(..8).min(2)];
        self.simulation.write(at, stream, batch);
    }

    /// To most streams, some of which get it in pieces.
    fn publish(&mut self, at: usize) {
        let payload = self.payload();
        for stream in 0..self.streams.len() {
            if self.can_send(at, stream) && self.rng.u8(..4) > 0 {
                let (name, pumps, _) = &mut self.streams[stream];
                let bytes = delivery(name, "ticks", self.rng.u8(..2), &payload);
                for chunk in
                    if self.rng.u8(..4) > 0 { vec![&bytes[..]] } else { chunks(&bytes, self.rng.u64(..)) }
                {
                    self.simulation.write(at, stream, pumps[at].pack(chunk));
                }
            }
        }
    }

    fn disturb_link(&mut self) {
        let Self { simulation, rng, .. } = self;
        let in_flight = simulation
            .ends
            .each_ref()
            .map(|end| end.socket.inbound.iter().map(|(_, bytes)| bytes.len()).sum::<usize>());
        let (fault, end) = (rng.u8(..5), rng.usize(..2));
        match fault {
            0 | 1 => simulation.cut(in_flight.map(|len| rng.usize(..=len)), rng.bool()),
            2 => simulation.disconnect(end, rng.usize(..=in_flight[end]), false),
            _ => simulation.set_outage(rng.choice([Outage::Dropped, Outage::Stalled])),
        }
        simulation.run_for(ms(rng.u64(..20_000)));
        if fault > 2 && rng.bool() { simulation.set_outage(None) } else { simulation.reconnect() }
    }

    fn step(&mut self) {
        let (at, stream) = (self.rng.usize(..2), self.rng.usize(..self.streams.len()));
        match self.rng.u8(..40) {
            0..4 => self.open(at),
            4..12 if self.can_send(at, stream) => self.send(at, stream),
            12..15 => self.publish(at),
            15..19 => {
                self.simulation.update_application(at, stream, |application| application.is_paused ^= true)
            }
            19..22 => {
                self.simulation.update_application(at, stream, |application| application.should_finish = true)
            }
            22..25 => {
                self.streams[stream].2 = true;
                match self.rng.u8(..4) {
                    0 => self.simulation.release_stream(at, stream),
                    1 if self.simulation.get_application(at, stream).is_flushed() => {
                        self.simulation.close_stream(at, stream, None)
                    }
                    2 => self.simulation.close_stream(at, stream, Some(cause("é".repeat(600 + at)))),
                    _ => (0..=at).for_each(|at| self.simulation.close_stream(at, stream, Some(cause(at)))),
                }
            }
            25..28 => self.disturb_link(),
            28 if self.rng.u8(..4) == 0 => {
                self.simulation.ends[at].connection.send_goaway(self.simulation.now)
            }
            _ => self.simulation.run_for(Duration::from_micros(1 << self.rng.u32(..21))),
        }
    }

    fn check_endings(&self, seed: u64) {
        for (stream, (_, _, is_given_up)) in self.streams.iter().enumerate() {
            let applications = [0, 1].map(|at| self.simulation.get_application(at, stream));
            for (application, other) in
                [(applications[0], applications[1]), (applications[1], applications[0])]
            {
                assert!(application.key.is_none(), "seed {seed}: stream {stream} never ends");
                assert!(
                    other.sent.starts_with(&application.received),
                    "seed {seed}: stream {stream} is changed"
                );
                let is_whole = other.sent.len() == application.received.len();
                assert!(is_whole || !application.has_received_fin, "seed {seed}: stream {stream} ends early");
                assert!(
                    is_whole || application.outcome != Some(None),
                    "seed {seed}: stream {stream} hides a loss"
                );
                assert!(
                    *is_given_up || application.outcome == Some(None),
                    "seed {seed}: {:?}",
                    application.outcome
                );
            }
            if let [Some(ours), Some(theirs)] = applications.map(|application| application.outcome.clone()) {
                let mirrored = theirs.map(|close| Close { is_remote: !close.is_remote, ..close });
                assert_eq!(ours, mirrored, "seed {seed}: stream {stream}");
            }
        }
    }
}

fn run(seed: u64) {
    let (mut rng, codings) = (Rng::with_seed(seed), list_codings());
    let batch = [Batch::Auto, Batch::Auto, Batch::Fixed(ms(0)), Batch::Fixed(ms(50))][rng.usize(..4)];
    let timing = Timing { batch, heartbeat: rng.bool().then_some(2 * MINUTE), ..Timing::default() };
    let (memory_limit, delay) =
        ([0, 16 << 20, 256 << 20][rng.usize(..3)], ms([0, 1, 20, 300][rng.usize(..4)]));
    let mut simulation =
        create_simulation_with(&codings[seed as usize % codings.len()], timing, memory_limit, delay);
    simulation.path.rate = [16_000, 250_000, 12_500_000, 1_000_000_000][rng.usize(..4)];
    simulation.path.loss = [0.0, 0.02][rng.usize(..2)];
    let base_size = simulation.budget.get_reserved();
    let mut schedule = Schedule { simulation, rng, streams: Vec::new() };
    schedule.open(DIALLER);
    (0..schedule.rng.usize(..150)).for_each(|_| schedule.step());

    let simulation = &mut schedule.simulation;
    for (at, stream) in (0..schedule.streams.len()).flat_map(|stream| [(0, stream), (1, stream)]) {
        simulation.update_application(at, stream, |application| {
            (application.is_paused, application.should_finish) = (false, true)
        });
    }
    simulation.run_for(120 * MINUTE);
    assert_eq!(simulation.ends.each_ref().map(|end| end.connection.get_failure()), [None; 2], "seed {seed}");
    schedule.check_endings(seed);

    let simulation = &mut schedule.simulation;
    // Only remembered names, and dedup entries that are not worth a packet, stay reserved.
    assert!(simulation.budget.get_reserved() <= base_size + (1 << 20), "seed {seed}");
    simulation.run_for(10 * SECOND);
    // A tunnel finishes only when every id is free.
    for end in &mut simulation.ends {
        end.connection.send_done(false, simulation.now);
    }
    simulation.run_for(10 * SECOND);
    assert!(simulation.ends.iter().all(|end| end.connection.get_status() == Status::Finished), "seed {seed}");
}

#[test]
fn bytes_arrive_once_and_in_order_and_both_ends_agree_on_each_ending() {
    (0..400).for_each(run);
}

#[test]
fn a_break_at_any_byte_loses_and_repeats_nothing() {
    let start = |coding: &Coding| {
        let mut simulation = create_simulation(coding);
        for at in [DIALLER, LISTENER, DIALLER] {
            let stream = simulation.open(at, "service");
            simulation.write(at, stream, create_message(b"a request, a request"));
            simulation.update_application(at, stream, |application| application.should_finish = true);
            simulation.update_application(1 - at, stream, |application| application.should_finish = true);
            simulation.run_for(ms(6));
        }
        simulation
    };
    for coding in list_codings() {
        for after in
            0..start(&coding).ends[LISTENER].socket.inbound.iter().map(|(_, bytes)| bytes.len()).sum()
        {
            let mut simulation = start(&coding);
            simulation.cut([after / 2, after], false);
            simulation.reconnect();
            simulation.run_for(10 * SECOND);
            assert!((0..3).all(|it| simulation.has_delivered_all(it)
                && simulation.get_application(DIALLER, it).outcome == Some(None)));
        }
    }
}

#[test]
fn ids_and_keys_are_used_again() {
    let mut simulation = create_simulation(&create_uncompressed());
    let costs = [(); 300].map(|()| {
        simulation.measure_cost(DIALLER, |simulation| {
            let stream = simulation.open(DIALLER, "service");
            simulation.run_for(ms(100));
            assert_eq!([0, 1].map(|at| simulation.get_application(at, stream).key), [Some(0); 2]);
            simulation.close_stream(DIALLER, stream, Some(cause("")));
            simulation.run_for(SECOND);
        })
    });
    // Give or take a ping.
    assert!(costs[1..].iter().all(|cost| cost.abs_diff(costs[1]) <= 2), "{costs:?}");
}
