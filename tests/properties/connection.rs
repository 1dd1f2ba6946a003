//! A connection's life, with simulated peers and a simulated clock, over seeded orders of events.

use std::time::{Duration, Instant};

use fastrand::Rng;
use zipwire::config::Timeouts;
use zipwire::connection::{Action, Close, ConnectionState, Ending, Event, Flow, Reason, Report};
use zipwire::protocol::Side::{self, Broker, Client};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Act {
    Send,
    Read,
    Finish,
    /// It resets, or has closed and answers our next packet with a reset.
    Vanish,
    SendGarbage,
    Shutdown,
    Pause(Duration),
}

/// A peer and its leg. A unit of data is a message.
#[derive(Default)]
struct Peer {
    sent: usize,
    /// In our kernel, on the way in and on the way out.
    unread: usize,
    queued: usize,
    received: usize,
    has_finished: bool,
    has_closing_handshake: bool,
    has_sent_garbage: bool,
    is_gone: bool,
    fin_is_queued: bool,
    saw_fin: bool,
    saw_reset: bool,
}

struct World {
    life: ConnectionState,
    now: Instant,
    next_review: Option<Instant>,
    peers: [Peer; 2],
    close: Option<Close>,
}

impl World {
    /// So little that a pump is often blocked.
    const SEND_BUFFER: usize = 2;

    fn new(timeouts: Timeouts) -> Self {
        let now = Instant::now();
        let mut world = Self {
            life: ConnectionState::new(timeouts, now),
            now,
            next_review: None,
            peers: Default::default(),
            close: None,
        };
        world.settle();
        world
    }

    fn peer(&mut self, side: Side) -> &mut Peer {
        &mut self.peers[side as usize]
    }

    fn act(&mut self, side: Side, act: Act) {
        let (is_over, peer) = (self.close.is_some(), self.peer(side));
        let can_send =
            !(is_over || peer.has_finished || peer.is_gone || peer.has_sent_garbage || peer.saw_reset);
        match act {
            Act::Send if can_send => (peer.sent, peer.unread) = (peer.sent + 1, peer.unread + 1),
            Act::Finish if can_send => peer.has_finished = true,
            Act::SendGarbage if can_send => peer.has_sent_garbage = true,
            Act::Read if !peer.is_gone && !peer.saw_reset => match peer.queued {
                0 => peer.saw_fin |= std::mem::take(&mut peer.fin_is_queued),
                _ => (peer.queued, peer.received) = (peer.queued - 1, peer.received + 1),
            },
            Act::Vanish => {
                peer.is_gone = true;
                self.life.handle_event(Event::Gone(side), self.now);
            }
            Act::Shutdown => self.life.handle_event(Event::Shutdown, self.now),
            Act::Pause(time) => {
                let end = self.now + time;
                while let Some(next) = self.next_review.filter(|next| *next < end && self.close.is_none()) {
                    assert!(next > self.now, "it would spin");
                    self.now = next;
                    self.settle();
                }
                self.now = end;
            }
            _ => {}
        }
        self.settle();
    }

    /// Does what the relay would, until it has nothing more to do.
    fn settle(&mut self) {
        while self.close.is_none() {
            let reports = self.peers.each_ref().map(|peer| Report {
                is_closed: peer.is_gone,
                queued: peer.queued + usize::from(peer.fin_is_queued),
                undelivered: peer.queued,
                ..Report::default()
            });
            match self.life.poll_action(self.now, reports) {
                Action::Reset(side, _) => self.peer(side).saw_reset = true,
                Action::End(close) => {
                    self.peers.iter_mut().for_each(|peer| peer.saw_reset |= close.cause.is_some());
                    self.close = Some(close);
                }
                Action::Wait(next) => {
                    self.next_review = next;
                    if !(self.pump(Client) | self.pump(Broker)) {
                        return;
                    }
                }
            }
        }
    }

    fn pump(&mut self, source: Side) -> bool {
        let [from, to] = self.peers.get_disjoint_mut([source as usize, source.other() as usize]).unwrap();
        let reset = |side| Close::new(Reason::Reset, side, "reset");
        let event = match self.life.flow(source) {
            Flow::Open if from.unread > 0 && to.is_gone => Event::Lost(source.other(), reset(source.other())),
            Flow::Open if from.unread > 0 && to.queued == Self::SEND_BUFFER => return false,
            Flow::Open if from.unread > 0 => {
                (from.unread, to.queued) = (from.unread - 1, to.queued + 1);
                self.life.moved(source, self.now);
                return true;
            }
            Flow::Open if from.has_sent_garbage => {
                Event::Cut(source, Close::new(Reason::Decompression, source, "bad"))
            }
            Flow::Open if from.has_finished => Event::Finished(source),
            Flow::Open if from.is_gone && from.has_closing_handshake => Event::Closed(source),
            Flow::Open if from.is_gone => Event::Cut(source, reset(source)),
            Flow::Open if self.life.closing_pause(source).is_some() || self.life.is_given_up(source) => {
                Event::Paused(source)
            }
            Flow::Ending(ending) => {
                to.fin_is_queued = ending != Ending::Cut;
                Event::Written(source)
            }
            Flow::Ended(Ending::Drained) if std::mem::take(&mut from.unread) > 0 => {
                Event::Abort(Close::new(Reason::Drain, source, "late"))
            }
            _ if self.life.discards(source) && std::mem::take(&mut from.unread) > 0 => {
                Event::Discarded(source)
            }
            _ => return false,
        };
        self.life.handle_event(event, self.now);
        true
    }

    /// Whoever is still there finishes, and reads all that comes.
    fn wind_up(&mut self) -> Close {
        for act in [Act::Finish].into_iter().chain([Act::Read; 50]) {
            Side::BOTH.into_iter().for_each(|side| self.act(side, act));
        }
        self.close.clone().expect("it must end with no clock's help")
    }

    fn has_everything(&self, sink: Side) -> bool {
        self.peers[sink as usize].received == self.peers[sink.other() as usize].sent
    }
}

fn play(seed: u64, timeouts: Timeouts, acts: [&[Act]; 2]) -> (World, Close) {
    let (mut rng, mut world) = (Rng::with_seed(seed), World::new(timeouts));
    for _ in 0..rng.usize(..30) {
        let side = Side::BOTH[rng.usize(..2)];
        world.act(side, *rng.choice(acts[side as usize]).unwrap());
    }
    let close = world.wind_up();
    (world, close)
}

#[test]
fn in_any_order_of_events_it_ends_and_only_what_lost_nothing_ends_in_order() {
    use Act::*;
    let pauses = [Duration::from_millis(1500), MINUTE].map(Pause);
    let acts = [&[Send; 6][..], &[Read; 6], &[Finish; 2], &pauses, &[Vanish, SendGarbage, Shutdown]].concat();
    let mut outcomes = Vec::new();
    for seed in 0..20_000 {
        let (world, close) = play(seed, Timeouts::default(), [&acts; 2]);
        for side in Side::BOTH {
            let peer = &world.peers[side as usize];
            // After a shutdown the kernel goes on delivering, to a peer that stays.
            let is_excused = close.reason == Reason::Drain && peer.is_gone;
            match close.cause {
                None => assert!(!peer.saw_reset && (world.has_everything(side) || is_excused), "{seed}"),
                Some(_) => assert!(peer.saw_reset, "{seed}"),
            }
        }
        outcomes.push((close.reason, close.cause.is_some()));
    }
    for reason in [Reason::Reset, Reason::Decompression, Reason::Drain] {
        assert!(outcomes.contains(&(reason, true)), "{reason:?}");
    }
    assert!(outcomes.contains(&(Reason::Orderly, false)) && outcomes.contains(&(Reason::Drain, false)));
}

#[test]
fn a_reset_after_a_closing_handshake_is_orderly_unless_data_is_lost() {
    for seed in 0..5000 {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new(Timeouts::default()));
        let mut play_randomly = |world: &mut World| {
            for _ in 0..rng.usize(..6) {
                let act = rng.choice([Act::Send, Act::Read, Act::Read, Act::Pause(MINUTE)]).unwrap();
                world.act(Side::BOTH[rng.usize(..2)], act);
            }
        };
        play_randomly(&mut world);
        world.peer(Broker).has_closing_handshake = true;
        world.act(Broker, Act::Vanish);
        play_randomly(&mut world);
        let close = world.wind_up();
        let is_delivered = Side::BOTH.iter().all(|&sink| world.has_everything(sink));
        let expected = if is_delivered { Reason::Orderly } else { Reason::Reset };
        assert_eq!(close.reason, expected, "{seed}");
    }
}

#[test]
fn a_slow_reader_gets_all_that_was_sent_however_the_sender_leaves() {
    use Act::*;
    let sender = [Send, Send, Send, Send, Finish, Vanish, SendGarbage];
    for seed in 0..5000 {
        let (world, _) = play(seed, Timeouts::default(), [&sender, &[Read, Pause(MINUTE / 2), Finish]]);
        let [client, broker] = &world.peers;
        assert!(world.has_everything(Broker), "{seed}");
        assert_eq!(broker.saw_fin, client.has_finished, "{seed}");
    }
}

#[test]
fn no_clock_runs_while_data_is_due_and_then_each_is_kept_within_a_tenth() {
    let limited = |idle, half_close| Timeouts { idle, half_close: [half_close; 2], ..Timeouts::default() };
    for timeouts in [limited(Some(MINUTE), None), limited(None, Some(MINUTE))] {
        let mut world = World::new(timeouts);
        [Act::Send, Act::Finish, Act::Pause(600 * MINUTE)].into_iter().for_each(|act| world.act(Client, act));
        [Act::Read, Act::Read, Act::Pause(MINUTE * 99 / 100)]
            .into_iter()
            .for_each(|act| world.act(Broker, act));
        assert_eq!(world.close, None);
        world.act(Broker, Act::Pause(MINUTE / 10));
        assert_eq!(world.close.unwrap().reason, Reason::Timeout);
    }
}

#[test]
fn a_peer_that_never_takes_the_last_words_is_given_up_and_sooner_if_it_is_sending() {
    for (act, patience) in [(Act::Finish, 15 * MINUTE), (Act::Send, MINUTE / 6)] {
        let mut world = World::new(Timeouts::default());
        [Act::Send, Act::Vanish].into_iter().for_each(|act| world.act(Broker, act));
        [act, Act::Pause(patience * 9 / 10)].into_iter().for_each(|act| world.act(Client, act));
        assert_eq!(world.close, None);
        world.act(Client, Act::Pause(patience / 5));
        assert_eq!(world.close.unwrap().leg, Some(Broker));
    }
}

#[test]
fn a_peer_is_dead_only_if_it_leaves_questions_unanswered_for_keepalive() {
    let is_dead = |silent_for, is_unresponsive| {
        let (now, timeouts) = (
            Instant::now(),
            Timeouts { keepalive: Some(MINUTE), keepalive_is_default: false, ..Timeouts::default() },
        );
        let mut life = ConnectionState::new(timeouts, now);
        life.poll_action(
            now,
            [Report { silent_for, is_unresponsive, ..Report::default() }, Report::default()],
        );
        life.is_given_up(Client)
    };
    assert!(!is_dead(MINUTE, true) && is_dead(MINUTE * 21 / 20, true) && !is_dead(60 * MINUTE, false));
}

#[test]
fn by_default_a_peer_that_decompresses_may_be_silent_after_a_half_close() {
    let text = "[[port]]\nlisten = '127.0.0.1:1'\nbroker.address = '127.0.0.1:2'";
    let timeouts = zipwire::config::Config::parse(text, "".as_ref()).unwrap().ports[0].timeouts;
    for (closes, is_ended) in [(Broker, false), (Client, true)] {
        let mut world = World::new(timeouts);
        world.act(closes, Act::Finish);
        [Act::Read, Act::Pause(14 * MINUTE)].into_iter().for_each(|act| world.act(closes.other(), act));
        assert_eq!(world.close, None);
        world.act(closes, Act::Pause(2 * MINUTE));
        assert_eq!(world.close.is_some(), is_ended);
    }
}
