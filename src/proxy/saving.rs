//! A connection's part in the saving. Its settings decide that once, so no reload changes the past.

use super::leg::Leg;
use super::record::Record;
use crate::config::Port;
use crate::connection::Close;
use crate::protocol::Side;

/// From its first byte, each socket counts as what the link carried or as what it would have.
pub fn include(legs: [&Leg; 2], port: &Port, record: &Record) {
    let tunnel_stream = legs.iter().find_map(|leg| leg.get_tunnel_stream());
    let (saving, link) = match (tunnel_stream, port.shrunk_leg()) {
        (Some(stream), _) => (&stream.tunnel.stats.saving, None),
        (None, None) => return,
        (None, link) => (&record.ledger.stats.saving, link),
    };
    for (side, leg) in Side::BOTH.into_iter().zip(legs) {
        let Some(socket) = leg.stream().map(|stream| stream.socket.metered()) else { continue };
        if link == Some(side) {
            socket.count_toward(Some(saving.carried.clone()));
        } else {
            // Even loopback sends large packets twice, which says nothing about the link.
            socket.omit_resent();
            let of_site = tunnel_stream.map(|stream| stream.tunnel.account.baseline.clone());
            socket.count_toward(of_site.into_iter().chain([saving.baseline.clone()]));
        }
    }
}

/// What a fault kept from being passed on was neither carried nor saved.
pub fn exclude_rejected(legs: [&Leg; 2], close: &Close, record: &Record) {
    if close.cause.is_none() {
        return;
    }
    let is_wholly_rejected = !record.has_sent() || record.never_reached_broker(close);
    for stream in legs.iter().filter_map(|leg| leg.stream()) {
        match is_wholly_rejected {
            true => stream.socket.metered().count_toward(None),
            false => stream.socket.exclude_unrelayed(),
        }
    }
}
