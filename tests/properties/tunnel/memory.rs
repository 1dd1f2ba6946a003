//! What tunnels reserve from their budget, and when they return it.

use zipwire::tunnel::proto::{MemoryBudget, Priority};

use super::*;

#[test]
fn tunnels_of_one_certificate_leave_a_quarter_of_the_budget_for_others() {
    let (budget, size) = (MemoryBudget::new(32 << 20), 1 << 20);
    let reserve_all = |priority| Vec::from_iter(std::iter::from_fn(|| budget.reserve(size, priority).ok()));
    let (low, high) = (reserve_all(Priority::Low), reserve_all(Priority::High));
    assert_eq!((low.len(), high.len()), (24, 8));
    let error = budget.reserve(size, Priority::High).err().unwrap().to_string();
    assert!(error.contains("32.0 MiB") && error.contains("`max_held`"), "{error}");
    drop((low, high));
    assert_eq!(budget.get_reserved(), 0);
}

#[test]
fn dedup_entries_are_charged_at_both_ends_and_freed_when_they_expire() {
    let mut simulation = create_simulation(&create_uncompressed()).with_streams(2);
    let (mut pump, base_size) =
        (Pump::subscribed(protocol("mqtt"), Side::Broker), simulation.budget.get_reserved());
    for seed in 0..300 {
        simulation.write(LISTENER, 0, pump.pack(&delivery("mqtt", "feed", 0, &noise(seed, 10_000))));
    }
    simulation.run_until(2 * SECOND, |simulation| simulation.has_delivered_all(0)).unwrap();
    // Closing the stream returns its window.
    simulation.close_stream(DIALLER, 0, Some(cause("done")));
    simulation.run_for(ms(500));
    assert!(simulation.budget.get_reserved() > base_size + 5_800_000);
    simulation.run_for(6 * SECOND);
    assert_eq!(simulation.budget.get_reserved(), base_size);
}

#[test]
fn with_no_memory_to_spare_deliveries_arrive_without_dedup() {
    let mut simulation =
        create_simulation_with(&create_uncompressed(), Timing::default(), 0, ms(20)).with_streams(2);
    let (mut pump, base_size) =
        (Pump::subscribed(protocol("mqtt"), Side::Broker), simulation.budget.get_reserved());
    for seed in 0..100 {
        simulation.write(LISTENER, 0, pump.pack(&delivery("mqtt", "feed", 0, &noise(seed, 10_000))));
    }
    simulation.run_until(5 * SECOND, |simulation| simulation.has_delivered_all(0)).unwrap();
    assert_eq!(simulation.budget.get_reserved(), base_size);
}
