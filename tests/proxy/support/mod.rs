mod fleet;
mod peer;
mod process;
mod shim;
pub mod smf;
mod tls;
mod tunnel;

use std::time::{Duration, Instant};

pub use self::fleet::*;
pub use self::peer::*;
pub use self::process::*;
pub use self::tls::*;
pub use self::tunnel::*;

/// No test waits this long unless it is failing.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Lines of JSON that compress as real messages do.
pub fn orders(seed: u64, count: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut order = |id| {
        let (side, price) = (["buy", "sell"][rng.usize(..2)], rng.u32(9000..11000));
        format!(
            "{{\"type\":\"order\",\"id\":{id},\"side\":\"{side}\",\"price\":{price},\"status\":\"accepted\"}}\n"
        )
    };
    (0..count).flat_map(|id| order(id).into_bytes()).collect()
}
