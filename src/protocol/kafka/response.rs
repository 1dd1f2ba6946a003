//! Finding things in a response, which here starts after its size.
//!
//! Decoding one into structs reserves up to two hundred bytes for each byte that an array claims.
//! So we walk it in place, and allocate nothing.

use std::ops::Range;

use kafka_protocol::messages::ApiKey;

use super::reader::Reader;

const UUID: usize = 16;

/// Kafka's own limit for a string.
const MAX_HOST: usize = i16::MAX as usize;

/// What a walk finds, in order. Numbers are offsets in the response.
pub enum Part<'a> {
    Brokers(List<'a>),
    Apis(List<'a>),
    Coordinator {
        node: Node<'a>,
        error_at: usize,
    },
    Controller {
        id_at: usize,
    },
    Leader {
        error_at: usize,
        id_at: usize,
    },
    /// A new leader's id, and then its epoch.
    Hint {
        id_at: usize,
    },
    /// A name, in the versions that have one.
    Topic(Range<usize>),
    Records(&'a [u8]),
}

/// A broker's id, host and port.
pub struct Node<'a> {
    pub span: Range<usize>,
    pub id: i32,
    pub host: &'a str,
    pub port: i32,
}

/// An array that has been found whole, and can be walked again.
pub struct List<'a> {
    pub span: Range<usize>,
    /// Whether it is a tagged field, in which case `span` starts at its size.
    pub is_tagged: bool,
    start: Cursor<'a>,
}

impl<'a> List<'a> {
    /// Gives each broker, and the bytes of its other fields.
    pub fn brokers(&self, mut each: impl FnMut(Node<'a>, &'a [u8])) -> Option<()> {
        self.start.clone().array(|entry| entry.broker().map(|(node, rest)| each(node, rest)))
    }

    /// Gives each API's key, oldest and newest version, and the bytes of its other fields.
    pub fn apis(&self, mut each: impl FnMut([i16; 3], &'a [u8])) -> Option<()> {
        self.start.clone().array(|entry| entry.api().map(|(api, rest)| each(api, rest)))
    }
}

pub fn is_flexible(key: ApiKey, version: i16) -> bool {
    key.request_header_version(version) >= 2
}

/// Gives where the response's last field ends, or `None` if it is malformed or unknown.
pub fn walk<'a>(key: ApiKey, version: i16, response: &'a [u8], found: Found<'_, 'a>) -> Option<usize> {
    if !(key.valid_versions().min..=key.valid_versions().max).contains(&version) {
        return None;
    }
    let reader = Reader { rest: response, flexible: is_flexible(key, version) };
    let mut cursor = Cursor { response, reader, key, version };
    let _correlation = cursor.skip(4)?;
    if key.response_header_version(version) > 0 {
        cursor.end()?;
    }
    match key {
        ApiKey::Metadata => cursor.metadata(found),
        ApiKey::DescribeCluster => cursor.describe_cluster(found),
        ApiKey::FindCoordinator => cursor.find_coordinator(found),
        ApiKey::Produce => cursor.produce(found),
        ApiKey::Fetch => cursor.fetch(found),
        ApiKey::ShareFetch | ApiKey::ShareAcknowledge => cursor.share(found),
        ApiKey::ApiVersions => cursor.api_versions(found),
        _ => None,
    }?;
    Some(cursor.at())
}

type Found<'f, 'a> = &'f mut dyn FnMut(Part<'a>);

#[derive(Clone)]
struct Cursor<'a> {
    response: &'a [u8],
    reader: Reader<'a>,
    key: ApiKey,
    version: i16,
}

/// The layout of each response.
impl<'a> Cursor<'a> {
    fn metadata(&mut self, found: Found<'_, 'a>) -> Option<()> {
        let _throttle = self.since(3, 4)?;
        found(Part::Brokers(self.list(Self::broker)?));
        if self.version >= 2 {
            let _cluster = self.reader.string()?;
        }
        if self.version >= 1 {
            found(Part::Controller { id_at: self.skip(4)? });
        }
        self.array(|topic| {
            let (_error, _name) = (topic.skip(2)?, topic.reader.string()?);
            let (_id, _is_internal) = (topic.since(10, UUID)?, topic.since(1, 1)?);
            topic.array(|partition| {
                let (error_at, _index, id_at) = (partition.skip(2)?, partition.skip(4)?, partition.skip(4)?);
                found(Part::Leader { error_at, id_at });
                let _epoch = partition.since(7, 4)?;
                for _list_of_replicas in 0..if partition.version >= 5 { 3 } else { 2 } {
                    partition.array(|replica| replica.skip(4))?;
                }
                partition.end()
            })?;
            let _operations = topic.since(8, 4)?;
            topic.end()
        })?;
        if (8..=10).contains(&self.version) {
            let _operations = self.skip(4)?;
        }
        let _error = self.since(13, 2)?;
        self.end()
    }

    fn describe_cluster(&mut self, found: Found<'_, 'a>) -> Option<()> {
        let (_throttle, _error) = (self.skip(4)?, self.error()?);
        let (_endpoint_type, _cluster) = (self.since(1, 1)?, self.reader.string()?);
        found(Part::Controller { id_at: self.skip(4)? });
        found(Part::Brokers(self.list(Self::broker)?));
        let _operations = self.skip(4)?;
        self.end()
    }

    fn find_coordinator(&mut self, found: Found<'_, 'a>) -> Option<()> {
        let _throttle = self.since(1, 4)?;
        if self.version >= 4 {
            self.array(|one| {
                let _key = one.reader.string()?;
                found(Part::Coordinator { node: one.node()?, error_at: one.error()? });
                one.end()
            })?;
        } else {
            let error_at = if self.version >= 1 { self.error() } else { self.skip(2) }?;
            found(Part::Coordinator { node: self.node()?, error_at });
        }
        self.end()
    }

    /// From version 10.
    fn produce(&mut self, found: Found<'_, 'a>) -> Option<()> {
        self.partitions(13, found, |partition, found| {
            let _index_error_offset_time_and_log_start = partition.skip(4 + 2 + 8 + 8 + 8)?;
            partition.array(|error| {
                let (_batch, _message) = (error.skip(4)?, error.reader.string()?);
                error.end()
            })?;
            let _message = partition.reader.string()?;
            partition.end_with(0, |field, _| field.hint(found))
        })?;
        let _throttle = self.skip(4)?;
        self.end_with_brokers(found)
    }

    fn fetch(&mut self, found: Found<'_, 'a>) -> Option<()> {
        let (_throttle, _error_and_session) = (self.skip(4)?, self.since(7, 2 + 4)?);
        self.partitions(13, found, |partition, found| {
            let _index_error_watermark_and_stable_offset = partition.skip(4 + 2 + 8 + 8)?;
            let _log_start = partition.since(5, 8)?;
            partition.array(|aborted| aborted.skip(8 + 8).and_then(|_| aborted.end()))?;
            let _preferred_replica = partition.since(11, 4)?;
            found(partition.records()?);
            partition.end_with(1, |field, _| field.hint(found))
        })?;
        self.end_with_brokers(found)
    }

    fn share(&mut self, found: Found<'_, 'a>) -> Option<()> {
        let is_fetch = self.key == ApiKey::ShareFetch;
        let (_throttle, _error) = (self.skip(4)?, self.error()?);
        let _lock_timeout = self.since(if is_fetch { 1 } else { 2 }, 4)?;
        self.partitions(0, found, |partition, found| {
            let (_index, _error) = (partition.skip(4)?, partition.error()?);
            if is_fetch {
                let _acknowledge_error = partition.error()?;
            }
            partition.hint(found)?;
            if is_fetch {
                found(partition.records()?);
                partition.array(|acquired| acquired.skip(8 + 8 + 2).and_then(|_| acquired.end()))?;
            }
            partition.end()
        })?;
        found(Part::Brokers(self.list(Self::broker)?));
        self.end()
    }

    fn api_versions(&mut self, found: Found<'_, 'a>) -> Option<()> {
        let _error = self.skip(2)?;
        found(Part::Apis(self.list(Self::api)?));
        let _throttle = self.since(1, 4)?;
        self.end()
    }
}

/// Structures that several responses have.
impl<'a> Cursor<'a> {
    fn node(&mut self) -> Option<Node<'a>> {
        let (start, id) = (self.at(), self.reader.i32()?);
        let host = str::from_utf8(self.reader.string().filter(|host| host.len() <= MAX_HOST)?).ok()?;
        let port = self.reader.i32()?;
        Some(Node { span: start..self.at(), id, host, port })
    }

    fn broker(&mut self) -> Option<(Node<'a>, &'a [u8])> {
        let (node, rest) = (self.node()?, self.at());
        if self.key != ApiKey::Metadata || self.version >= 1 {
            let _rack = self.reader.string()?;
        }
        if self.key == ApiKey::DescribeCluster {
            let _is_fenced = self.since(2, 1)?;
        }
        self.end()?;
        Some((node, &self.response[rest..self.at()]))
    }

    fn api(&mut self) -> Option<([i16; 3], &'a [u8])> {
        let (api, rest) = ([self.reader.i16()?, self.reader.i16()?, self.reader.i16()?], self.at());
        self.end()?;
        Some((api, &self.response[rest..self.at()]))
    }

    /// Each partition of each topic, which has a name until it has an id.
    fn partitions(
        &mut self,
        ids_since: i16,
        found: Found<'_, 'a>,
        each: impl Fn(&mut Self, Found<'_, 'a>) -> Option<()>,
    ) -> Option<()> {
        self.array(|topic| {
            if topic.version >= ids_since {
                let _id = topic.skip(UUID)?;
            } else {
                let len = topic.reader.string()?.len();
                found(Part::Topic(topic.at() - len..topic.at()));
            }
            topic.array(|partition| each(partition, found))?;
            topic.end()
        })
    }

    fn hint(&mut self, found: Found<'_, 'a>) -> Option<()> {
        found(Part::Hint { id_at: self.skip(4 + 4)? });
        self.end()
    }

    fn records(&mut self) -> Option<Part<'a>> {
        let len = self.reader.length()?;
        self.reader.take(len).map(Part::Records)
    }

    /// A code and a message. Gives where the code is.
    fn error(&mut self) -> Option<usize> {
        let at = self.skip(2)?;
        self.reader.string().map(|_| at)
    }

    fn end_with_brokers(&mut self, found: Found<'_, 'a>) -> Option<()> {
        self.end_with(0, |field, size_at| {
            let list = field.list(Self::broker)?;
            found(Part::Brokers(List { span: size_at..list.span.end, is_tagged: true, ..list }));
            Some(())
        })
    }
}

impl<'a> Cursor<'a> {
    fn at(&self) -> usize {
        self.response.len() - self.reader.rest.len()
    }

    /// Gives where the skipped field starts.
    fn skip(&mut self, len: usize) -> Option<usize> {
        let at = self.at();
        self.reader.take(len).map(|_| at)
    }

    fn since(&mut self, version: i16, len: usize) -> Option<usize> {
        self.skip(if self.version >= version { len } else { 0 })
    }

    /// Every entry takes a byte at least, so a false count soon runs out of them.
    fn array<T>(&mut self, mut entry: impl FnMut(&mut Self) -> Option<T>) -> Option<()> {
        (0..self.reader.length()?).try_for_each(|_| entry(self).map(drop))
    }

    fn list<T>(&mut self, entry: impl FnMut(&mut Self) -> Option<T>) -> Option<List<'a>> {
        let start = self.clone();
        self.array(entry)?;
        Some(List { span: start.at()..self.at(), is_tagged: false, start })
    }

    /// Of a structure, which is where its tagged fields are.
    fn end(&mut self) -> Option<()> {
        self.reader.skip_tagged_fields()
    }

    /// The same, but `field` reads the one with this tag, and is told where its size is.
    fn end_with(&mut self, tag: usize, mut field: impl FnMut(&mut Self, usize) -> Option<()>) -> Option<()> {
        for _ in 0..if self.reader.flexible { self.reader.varint()? } else { 0 } {
            let (is_wanted, size_at) = (self.reader.varint()? == tag, self.at());
            let (size, mut inside) = (self.reader.varint()?, self.clone());
            self.skip(size)?;
            if is_wanted {
                field(&mut inside, size_at).filter(|()| inside.at() == self.at())?;
            }
        }
        Some(())
    }
}
