//! Putting our ports in place of brokers' addresses, in every response that names one.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use super::response::{self, List, Node, Part};
use super::{Routes, writer};
use crate::address::Address;
use crate::protocol::{Error, be32};

/// From the next version on, addresses come after the records, which could then not stream.
const LAST_STREAMABLE_FETCH: i16 = 15;
const FIRST_PRODUCE_WITH_ADDRESSES: i16 = 10;
const NO_BROKER: [u8; 4] = (-1i32).to_be_bytes();

const MALFORMED: Error = Error::Malformed("a Kafka response that names brokers is malformed");

pub fn is_needed(key: ApiKey, version: i16) -> bool {
    match key {
        ApiKey::Produce => version >= FIRST_PRODUCE_WITH_ADDRESSES,
        ApiKey::Fetch => version > LAST_STREAMABLE_FETCH,
        ApiKey::Metadata | ApiKey::FindCoordinator | ApiKey::DescribeCluster => true,
        ApiKey::ShareFetch | ApiKey::ShareAcknowledge | ApiKey::ApiVersions => true,
        _ => false,
    }
}

pub struct Rewriter<'a> {
    pub routes: &'a Routes,
    /// Gains the brokers that have no port, once each.
    pub unrouted: &'a mut Vec<Address>,
}

impl Rewriter<'_> {
    /// Takes a response without its size, and gives a whole frame.
    pub fn response(&mut self, key: ApiKey, version: i16, response: Bytes) -> Result<Vec<u8>, Error> {
        let mut draft = Draft::new(&response, response::is_flexible(key, version));
        let end = match key {
            ApiKey::ApiVersions => api_versions(version, &mut draft),
            _ => self.addresses(key, version, &mut draft),
        };
        Ok(draft.finish(end.ok_or(MALFORMED)?))
    }

    fn addresses(&mut self, key: ApiKey, version: i16, draft: &mut Draft) -> Option<usize> {
        // Brokers come first, because most responses refer to them before they list them.
        let (source, mut lists, mut brokers) = (draft.source, 0, None);
        response::walk(key, version, source, &mut |part| {
            if let Part::Brokers(list) = part {
                (lists, brokers) = (lists + 1, Some(list));
            }
        })
        .filter(|_| lists <= 1)?;
        let (mut kept, mut hidden) = (Entries::default(), Vec::new());
        if let Some(list) = brokers {
            self.sort_out(&list, draft.flexible, &mut kept, &mut hidden)?;
        }
        let is_hidden = |at| be32(source, at).is_some_and(|id| hidden.binary_search(&(id as i32)).is_ok());
        response::walk(key, version, source, &mut |part| match part {
            Part::Brokers(list) => draft.replace_list(&list, &kept),
            Part::Coordinator { node, error_at } if !node.host.is_empty() => {
                self.coordinator(node, error_at, draft)
            }
            Part::Controller { id_at } if is_hidden(id_at) => draft.overwrite(id_at, &NO_BROKER),
            Part::Leader { error_at, id_at } if is_hidden(id_at) => {
                draft.set_error(error_at, ResponseError::LeaderNotAvailable);
                draft.overwrite(id_at, &NO_BROKER);
            }
            Part::Hint { id_at } if is_hidden(id_at) => draft.overwrite(id_at, [NO_BROKER; 2].as_flattened()),
            _ => {}
        })
    }

    /// Rewrites the brokers that have a port, and gives the others' ids in order.
    fn sort_out(
        &mut self,
        list: &List,
        flexible: bool,
        kept: &mut Entries,
        hidden: &mut Vec<i32>,
    ) -> Option<()> {
        let (routes, mut best_ranks) = (self.routes, HashMap::new());
        list.brokers(|node, _| {
            if let Some(route) = routes.find(&address(&node)) {
                let best = best_ranks.entry(&route.ours).or_insert(route.rank);
                *best = route.rank.min(*best);
            }
        })?;
        list.brokers(|node, rest| {
            match routes
                .find(&address(&node))
                .filter(|route| best_ranks.get(&route.ours) == Some(&route.rank))
            {
                Some(route) => kept.push(&encode(node.id, Some(&route.ours), flexible), rest),
                None => {
                    hidden.push(node.id);
                    self.report(&node);
                }
            }
        })?;
        hidden.sort_unstable();
        Some(())
    }

    fn coordinator(&mut self, node: Node, error_at: usize, draft: &mut Draft) {
        let (error, flexible) = (ResponseError::CoordinatorNotAvailable, draft.flexible);
        if let Some(route) = self.routes.find(&address(&node)) {
            return draft.replace(node.span, &encode(node.id, Some(&route.ours), flexible));
        }
        self.report(&node);
        let (error_is_first, nobody) = (error_at < node.span.start, encode(-1, None, flexible));
        if error_is_first {
            draft.set_error(error_at, error);
            draft.replace(node.span, &nobody);
        } else {
            draft.replace(node.span, &nobody);
            draft.set_error(error_at, error);
        }
    }

    fn report(&mut self, node: &Node) {
        self.unrouted.extend(Some(address(node)).filter(|broker| self.routes.is_news(broker)));
    }
}

fn address(node: &Node) -> Address {
    Address { host: node.host.to_ascii_lowercase(), port: u16::try_from(node.port).unwrap_or(0) }
}

fn encode(id: i32, address: Option<&Address>, flexible: bool) -> Vec<u8> {
    let (host, port) = address.map_or(("", -1), |address| (&address.host, i32::from(address.port)));
    [&id.to_be_bytes()[..], &writer::string(host, flexible), &port.to_be_bytes()].concat()
}

/// Offers the client only what we can parse, since a version that we don't know may name brokers.
fn api_versions(version: i16, draft: &mut Draft) -> Option<usize> {
    let (key, source) = (ApiKey::ApiVersions, draft.source);
    // An error has the layout of version 0, or of whatever the broker likes. The client asks again.
    if source.get(4..6)? != [0, 0] {
        return Some(source.len());
    }
    if version > key.valid_versions().max {
        let ours = [key as i16, 0, key.valid_versions().max].map(i16::to_be_bytes);
        draft.set_error(4, ResponseError::UnsupportedVersion);
        draft.replace(6..source.len(), &[&writer::length(1, false), ours.as_flattened()].concat());
        return Some(source.len());
    }
    response::walk(key, version, source, &mut |part| {
        let (Part::Apis(list), mut kept) = (part, Entries::default()) else { return };
        list.apis(|[number, oldest, newest], rest| {
            let newest = match ApiKey::try_from(number) {
                Ok(ApiKey::Fetch) => newest.min(LAST_STREAMABLE_FETCH),
                Ok(key) => newest.min(key.valid_versions().max),
                Err(_) => return,
            };
            if oldest <= newest {
                kept.push([number, oldest, newest].map(i16::to_be_bytes).as_flattened(), rest);
            }
        });
        draft.replace_list(&list, &kept);
    })
}

/// The contents of a new array.
#[derive(Default)]
struct Entries {
    count: usize,
    bytes: Vec<u8>,
}

impl Entries {
    fn push(&mut self, start: &[u8], rest: &[u8]) {
        self.count += 1;
        self.bytes.extend(start.iter().chain(rest));
    }
}

/// A copy of a response, with changes that are made from front to back.
struct Draft<'a> {
    source: &'a [u8],
    flexible: bool,
    copied: usize,
    frame: Vec<u8>,
}

impl<'a> Draft<'a> {
    fn new(source: &'a [u8], flexible: bool) -> Self {
        Self { source, flexible, copied: 0, frame: vec![0; 4] }
    }

    fn replace(&mut self, span: Range<usize>, bytes: &[u8]) {
        self.frame.extend_from_slice(&self.source[self.copied..span.start]);
        self.frame.extend_from_slice(bytes);
        self.copied = span.end;
    }

    fn overwrite(&mut self, at: usize, bytes: &[u8]) {
        self.replace(at..at + bytes.len(), bytes);
    }

    fn set_error(&mut self, at: usize, error: ResponseError) {
        self.overwrite(at, &error.code().to_be_bytes());
    }

    fn replace_list(&mut self, list: &List, entries: &Entries) {
        let count = writer::length(entries.count, self.flexible);
        let size =
            if list.is_tagged { writer::varint(count.len() + entries.bytes.len()) } else { Vec::new() };
        self.replace(list.span.clone(), &[size, count].concat());
        self.frame.extend_from_slice(&entries.bytes);
    }

    /// Leaves out whatever follows `end`, which we can't read.
    fn finish(mut self, end: usize) -> Vec<u8> {
        self.replace(end..end, &[]);
        let size = (self.frame.len() - 4) as u32;
        self.frame[..4].copy_from_slice(&size.to_be_bytes());
        self.frame
    }
}
