//! What follows closely shares a record, and a burst keeps a thin link full.

use super::*;

#[test]
fn a_greeting_and_the_reply_behind_it_share_a_record() {
    let mut simulation = create_simulation(&create_uncompressed());
    let stream = simulation.open(DIALLER, "service");
    simulation.write(DIALLER, stream, create_message(b"a login and a request"));
    simulation.run_for(SECOND);
    let before = simulation.ends[LISTENER].write_count;
    for answer in ["welcome", "done"] {
        simulation.write(LISTENER, stream, create_message(answer.as_bytes()));
        simulation.run_for(Duration::from_micros(200));
    }
    simulation.run_for(simulation.path.delay + ms(1));
    assert!(simulation.has_delivered_all(stream));
    assert_eq!(simulation.ends[LISTENER].write_count - before, 1);
}

#[test]
fn a_message_for_many_subscribers_takes_one_record() {
    let mut simulation = create_simulation(&create_uncompressed());
    let mut pumps: Vec<_> = (0..50).map(|_| Pump::subscribed(protocol("mqtt"), Side::Broker)).collect();
    for _ in &pumps {
        simulation.open(DIALLER, "service");
    }
    simulation.run_for(SECOND);
    for seed in 0..10 {
        let (bytes, before) =
            (delivery("mqtt", "feed", 0, &noise(seed, 1000)), simulation.ends[LISTENER].write_count);
        for (stream, pump) in pumps.iter_mut().enumerate() {
            simulation.write(LISTENER, stream, pump.pack(&bytes));
            simulation.run_for(Duration::from_micros(10));
        }
        simulation.run_for(ms(40));
        assert!(seed == 0 || simulation.ends[LISTENER].write_count - before == 1, "{seed}");
    }
    assert!((0..50).all(|stream| simulation.has_delivered_all(stream)));
}

#[test]
fn a_burst_on_a_stream_that_was_quiet_does_not_wait_for_credit() {
    let mut simulation = create_simulation(&create_coding(Compression::Deflate, History::Shared));
    let stream = simulation.open(DIALLER, "service");
    simulation.write(DIALLER, stream, create_message(b"a login"));
    simulation.run_for(MINUTE);
    simulation.path.rate = 125_000;
    let (padding, before) = ([b' '; 900], simulation.ends[DIALLER].ip_byte_count);
    let burst: Vec<u8> = (0..1000).flat_map(|seed| [&noise(seed, 100), &padding[..]].concat()).collect();
    burst.chunks(64 << 10).for_each(|chunk| simulation.write(DIALLER, stream, create_message(chunk)));
    let took = simulation.run_until(MINUTE, |simulation| simulation.has_delivered_all(stream)).unwrap();
    let busy = Duration::from_secs((simulation.ends[DIALLER].ip_byte_count - before) as u64)
        / simulation.path.rate as u32;
    // One way to arrive, and one round trip for the limit on bytes in flight to grow.
    assert!(took < busy + 3 * simulation.path.delay, "{took:?} for {busy:?} of bytes");
}
