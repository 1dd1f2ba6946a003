//! Interactive messages beside a backlog, on slow and lossy links.

use super::*;

fn create_narrow(coding: Coding, kbit: u64, loss: f64) -> Simulation {
    let path = Path { rate: kbit * 125, loss, ..Path::default() };
    Simulation::new(&Scenario { path, ..Scenario::new(coding) }).unwrap().with_streams(2)
}

#[test]
fn a_small_message_waits_for_about_two_packets_or_a_fifth_of_a_second() {
    let mut rng = fastrand::Rng::with_seed(1);
    let text = Vec::from_iter(
        (0..150_000)
            .flat_map(|index| format!("{{\"index\":{index},\"level\":{}}}\n", rng.u32(..)).into_bytes()),
    );
    // When a stream's data stops compressing, one record is several times too long.
    let backlogs = [(noise(1, 4 << 20), 1), (text, 1), (mixture(1, 16 << 20), 3)];
    for (kbit, (backlog, factor)) in
        [32, 128, 512].into_iter().flat_map(|kbit| backlogs.iter().map(move |backlog| (kbit, backlog)))
    {
        let mut simulation = create_narrow(create_coding(Compression::Auto, History::Names), kbit, 0.0);
        backlog.chunks(64 << 10).for_each(|chunk| simulation.write(DIALLER, 0, create_message(chunk)));
        let limit = ms(240).max(ms(3400 * 8 / kbit)) * *factor + simulation.path.delay;
        for index in 0..20 {
            simulation.run_for(ms(170));
            let delay = simulation.measure_delay(DIALLER, 1, b"hi");
            assert!(delay <= limit, "{kbit} kbit/s, factor {factor}, message {index}: {delay:?}");
        }
        assert!(!simulation.has_delivered_all(0), "the backlog ended early");
    }
}

#[test]
fn records_shrink_when_the_link_slows_down() {
    let mut simulation = create_narrow(create_uncompressed(), 10_000, 0.0);
    simulation.write_backlog(DIALLER, 0, 4 << 20);
    simulation.run_for(SECOND);
    simulation.path.rate = 16_000;
    simulation.run_for(5 * SECOND);
    assert!(simulation.measure_delay(DIALLER, 1, b"hi") < ms(260));
}

#[test]
fn a_backlog_gets_most_of_a_slow_link() {
    for (kbit, loss, min_percent) in [(32, 0.0, 80), (128, 0.0, 88), (128, 0.01, 85), (1000, 0.0, 90)] {
        let (mut simulation, len) =
            (create_narrow(create_coding(Compression::Auto, History::Names), kbit, loss), 200_000);
        let elapsed = simulation.measure_delay(DIALLER, 0, &noise(1, len));
        assert!(elapsed < ms(len as u64 * 8 / kbit) * 100 / min_percent, "{kbit} kbit/s: {elapsed:?}");
    }
}

#[test]
fn the_limit_on_bytes_in_flight_keeps_the_link_busy_when_the_round_trip_varies() {
    // One-way delays in ms before and after the link is measured, and jitter. Another flow's queue adds delay.
    let changes = [(300, 300, 0), (20, 20, 100), (20, 20, 400), (20, 250, 0), (20, 500, 100)];
    for (kbit, (first_delay, delay, jitter)) in
        [128, 2000].into_iter().flat_map(|kbit| changes.map(|change| (kbit, change)))
    {
        for senders in [&[DIALLER][..], &[DIALLER, LISTENER]] {
            let path = Path { rate: kbit * 125, delay: ms(first_delay), ..Path::default() };
            let mut simulation = Simulation::new(&Scenario { path, ..Scenario::new(create_uncompressed()) })
                .unwrap()
                .with_streams(1);
            (simulation.path.delay, simulation.path.jitter) = (ms(delay), ms(jitter));
            senders.iter().for_each(|&end| simulation.write_backlog(end, 0, path.rate as usize * 60));
            simulation.run_for(MINUTE);
            let utilization =
                simulation.get_application(LISTENER, 0).received.len() as f64 / (path.rate * 60) as f64;
            assert!(
                utilization > 0.6,
                "{kbit} kbit/s, delay {delay}, jitter {jitter}, {senders:?}: {utilization}"
            );
        }
    }
}

#[test]
fn a_delivery_that_is_split_for_a_slow_link_still_crosses_once() {
    let mut simulation = create_narrow(create_uncompressed(), 128, 0.0);
    let mut pumps = [(); 2].map(|()| Pump::subscribed(protocol("mqtt"), Side::Broker));
    for seed in 0..5 {
        for (stream, pump) in pumps.iter_mut().enumerate() {
            simulation.write(
                LISTENER,
                stream,
                pump.pack(&delivery("mqtt", "feed", stream as u8, &noise(seed, 40_000))),
            );
        }
    }
    simulation.run_for(MINUTE);
    assert!(simulation.has_delivered_all(0) && simulation.has_delivered_all(1));
    let len = simulation.ends[LISTENER].written.len();
    assert!(len < 5 * 40_000 * 21 / 20, "{len}");
}

#[test]
fn a_very_compressible_backlog_fills_its_packets() {
    let mut simulation = create_narrow(create_coding(Compression::Auto, History::Shared), 128, 0.0);
    let before = simulation.ends[DIALLER].write_count;
    simulation.measure_delay(DIALLER, 0, &b"the same line, over and over\n".repeat(40_000));
    let write_count = simulation.ends[DIALLER].write_count - before;
    assert!(write_count < 30, "{write_count} writes");
}

#[test]
fn a_backlog_in_short_records_still_uses_the_fallback_codec() {
    let backlog = Vec::from_iter((0..20).flat_map(|index| readings(1000 * index)));
    let [primary_len, fallback_len] = [false, true].map(|is_cpu_limited| {
        let mut simulation = create_narrow(create_coding(Compression::Auto, History::Shared), 128, 0.0);
        simulation.ends[DIALLER].connection.set_cpu_limited(is_cpu_limited);
        simulation.measure_delay(DIALLER, 0, &backlog);
        simulation.ends[DIALLER].written.len()
    });
    assert!(fallback_len > primary_len * 3 / 2, "{fallback_len} against {primary_len}");
}
