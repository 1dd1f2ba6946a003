//! One row of the heartbeat workload: a backlog, timed requests and timed new connections on one rig.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use socket2::SockRef;

use crate::peers::{Client, together};
use crate::rig::Rig;

const REQUEST_COUNT: u32 = 40;
const CONNECTION_COUNT: u32 = 4;

/// How long replies are awaited after the last request. The backlog continues meanwhile.
const REPLY_TIMEOUT: Duration = Duration::from_secs(6);

#[derive(Clone, Copy)]
pub struct Load {
    /// The period in which requests are sent and throughput is measured.
    pub duration: Duration,
    /// Whether the broker also has a backlog for the client.
    pub is_bidirectional: bool,
}

pub struct Delay {
    pub elapsed: Duration,
    /// Nothing had arrived at the deadline, so `elapsed` is a lower bound.
    pub timed_out: bool,
}

pub struct Measurements {
    pub one_way: Vec<Delay>,
    pub round_trip: Vec<Delay>,
    pub first_reply: Vec<Delay>,
    /// Uncompressed, for the upload and then any download.
    pub bulk_kbit_per_second: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    end: Instant,
    deadline: Instant,
}

impl Schedule {
    /// Sleeps until the send time of event `index`, of `count` that are evenly spaced.
    fn wait_for_slot(&self, index: u32, count: u32) -> Instant {
        let slot = self.start + (self.end - self.start) * (2 * index + 1) / (2 * count);
        sleep(slot.saturating_duration_since(Instant::now()));
        Instant::now()
    }

    fn compute_delay(&self, sent: Instant, arrived: Option<Instant>) -> Delay {
        Delay { elapsed: arrived.unwrap_or(self.deadline) - sent, timed_out: arrived.is_none() }
    }

    fn get_remaining_time(&self) -> Duration {
        // A socket timeout of zero is invalid.
        self.deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))
    }
}

pub fn measure(rig: &Rig, load: Load, backlog: &[u8]) -> Result<Measurements> {
    let (requester, upload, download) = (rig.connect(b"\n")?, rig.connect(b"\n")?, rig.connect(b"\n")?);
    let mut transfers = vec![(&upload[0], &upload[1])];
    transfers.extend(load.is_bidirectional.then_some((&download[1], &download[0])));
    let start = Instant::now();
    let end = start + load.duration;
    let schedule = Schedule { start, end, deadline: end + REPLY_TIMEOUT };
    thread::scope(|scope| {
        for (sender, _) in &transfers {
            // The shutdown below fails this write. An earlier failure shows at the receiver.
            scope.spawn(|| (&sender.0).write_all(backlog));
        }
        let receivers = scope
            .spawn(|| together(&transfers, |(_, receiver)| receive_backlog(receiver, backlog, schedule)));
        let connections = scope.spawn(|| time_new_connections(rig, schedule));
        let (requests, first_reply) = (time_requests(&requester, schedule), connections.join());
        sleep(end.saturating_duration_since(Instant::now()));
        for Client(socket) in upload.iter().chain(&download) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        let [one_way, round_trip] = requests?;
        Ok(Measurements {
            one_way,
            round_trip,
            first_reply: first_reply.expect("no panic")?,
            bulk_kbit_per_second: receivers.join().expect("no panic")?,
        })
    })
}

/// Checks what arrives until the socket is shut down. Returns the kbit/s up to `schedule.end`.
fn receive_backlog(Client(socket): &Client, backlog: &[u8], schedule: Schedule) -> Result<f64> {
    let (mut buffer, mut offset, mut counted_len) = (vec![0; 64 << 10], 0, 0);
    while let Ok(len @ 1..) = (&*socket).read(&mut buffer) {
        ensure!(backlog[offset..].starts_with(&buffer[..len]), "the backlog differs after offset {offset}");
        offset += len;
        ensure!(offset < backlog.len(), "the backlog of {offset} bytes is too short for this link");
        if Instant::now() <= schedule.end {
            counted_len = offset;
        }
    }
    ensure!(Instant::now() >= schedule.end, "the backlog's connection ended at offset {offset}");
    Ok(counted_len as f64 * 8e-3 / (schedule.end - schedule.start).as_secs_f64())
}

/// The one-way delays and the round trips. Requests don't wait for replies, or a stall would be
/// sampled only once.
fn time_requests([client, server]: &[Client; 2], schedule: Schedule) -> Result<[Vec<Delay>; 2]> {
    let send_request = |index| {
        let sent = schedule.wait_for_slot(index, REQUEST_COUNT);
        client.send(&encode_request(index)).map(|()| sent)
    };
    let echo_request = |index| {
        let arrived = receive_request(server, index, schedule)?;
        if arrived.is_some() {
            server.send(&encode_request(index))?;
        }
        Ok(arrived)
    };
    let receive_reply = |index| receive_request(client, index, schedule);
    thread::scope(|scope| {
        let arrivals = [
            scope.spawn(|| collect_arrivals(REQUEST_COUNT, echo_request)),
            scope.spawn(|| collect_arrivals(REQUEST_COUNT, receive_reply)),
        ];
        let send_times = (0..REQUEST_COUNT).map(send_request).collect::<Result<Vec<_>>>()?;
        let [one_way, round_trip] = arrivals.map(|thread| {
            let arrivals = thread.join().expect("no panic")?;
            let compute_delay = |(index, &sent)| schedule.compute_delay(sent, arrivals.get(index).copied());
            anyhow::Ok(send_times.iter().enumerate().map(compute_delay).collect())
        });
        Ok([one_way?, round_trip?])
    })
}

/// Stops at the first timeout.
fn collect_arrivals(count: u32, receive: impl Fn(u32) -> Result<Option<Instant>>) -> Result<Vec<Instant>> {
    (0..count).map_while(|index| receive(index).transpose()).collect()
}

/// From the start of `connect` to the echo of the first request.
fn time_new_connections(rig: &Rig, schedule: Schedule) -> Result<Vec<Delay>> {
    let request = encode_request(0);
    let echo_first_request = |_: &u32| {
        SockRef::from(&rig.broker).set_read_timeout(Some(schedule.get_remaining_time()))?;
        let Some((socket, _)) = ignore_timeout(rig.broker.accept())? else { return Ok(None) };
        let server = Client::new(socket)?;
        if receive_request(&server, 0, schedule)?.is_some() {
            server.send(&request)?;
        }
        Ok(Some(server))
    };
    let time_connection = |&index: &u32| {
        let sent = schedule.wait_for_slot(index, CONNECTION_COUNT);
        let connected = TcpStream::connect_timeout(&rig.pair.entry, schedule.get_remaining_time());
        let Some(socket) = ignore_timeout(connected)? else { return Ok(schedule.compute_delay(sent, None)) };
        let client = Client::new(socket)?;
        client.send(&request)?;
        Ok(schedule.compute_delay(sent, receive_request(&client, 0, schedule)?))
    };
    let indexes = Vec::from_iter(0..CONNECTION_COUNT);
    thread::scope(|scope| {
        let servers = scope.spawn(|| together(&indexes, echo_first_request));
        let delays = together(&indexes, time_connection);
        servers.join().expect("no panic").and(delays)
    })
}

/// Two bytes, and a whole message under `lines`.
fn encode_request(index: u32) -> [u8; 2] {
    [b'A' + index as u8, b'\n']
}

/// The arrival time of request `index` or of its echo, or `None` at the deadline.
fn receive_request(Client(socket): &Client, index: u32, schedule: Schedule) -> Result<Option<Instant>> {
    let (mut received, expected) = ([0; 2], encode_request(index));
    socket.set_read_timeout(Some(schedule.get_remaining_time()))?;
    let Some(()) = ignore_timeout((&*socket).read_exact(&mut received))? else { return Ok(None) };
    ensure!(received == expected, "received {received:?}, expected {expected:?}");
    Ok(Some(Instant::now()))
}

fn ignore_timeout<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => Ok(None),
        result => result.map(Some),
    }
}
