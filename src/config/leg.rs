//! The keys that a port's two legs have in common.

use std::sync::Arc;
use std::time::Duration;

use crate::codec::{Codec, Dictionary, Medium, Settings};
use crate::document::{Mistake, Table, Value};
use crate::message::{Encoding, History};
use crate::protocol::{self, Protocol};

pub struct Leg {
    pub encoding: Option<Encoding>,
    /// How long output may wait for more input.
    pub batch: Duration,
}

impl Leg {
    pub(super) const KEYS: [&str; 8] =
        ["compression", "level", "history", "dictionary", "typesize", "batch", "tls", "proxy_protocol"];

    pub fn settings(&self) -> Option<&Settings> {
        self.encoding.as_ref().map(|encoding| &encoding.settings)
    }

    pub fn codec(&self) -> Option<Codec> {
        self.settings().map(|settings| settings.codec)
    }

    pub(super) fn read_codec(table: &Table, default: Option<Codec>) -> Result<Option<Codec>, Mistake> {
        let choices: Vec<_> =
            [("none", None)].into_iter().chain(Codec::ALL.map(|codec| (codec.name(), Some(codec)))).collect();
        Ok(table.read("compression", |value| value.choice(&choices))?.unwrap_or(default))
    }

    pub(super) fn resolve(
        table: &Table,
        default: Option<Codec>,
        has_tls: bool,
        protocol: &dyn Protocol,
    ) -> Result<Self, Mistake> {
        let codec = Self::read_codec(table, default)?;
        let needs = [
            ("level", codec.is_some(), "a codec"),
            ("dictionary", codec == Some(Codec::Zstd), "\"zstd\""),
            ("typesize", codec == Some(Codec::Blosc), "\"blosc\""),
        ];
        if let Some((key, _, needed)) =
            needs.into_iter().find(|(key, met, _)| !met && table.get(key).is_some())
        {
            return Err(table.mistake_at(
                key,
                format!(
                    "`{key}` has no effect: this leg's compression is {}",
                    codec.map_or("none", Codec::name)
                ),
                format!("remove it, move it to the other leg, or set `compression` to {needed}"),
            ));
        }
        let shared = if has_tls { History::SharedExceptLogins } else { History::Shared };
        let histories = [shared, History::Names, History::Message].map(|history| (history.name(), history));
        let history = table.read("history", |value| value.choice(&histories))?;
        let encoding = codec.map(|codec| {
            Ok(Encoding {
                settings: settings(table, codec)?,
                history: choose_history(table, history, codec, has_tls, protocol)?,
            })
        });
        Ok(Self {
            encoding: encoding.transpose()?,
            batch: table.read("batch", Value::duration)?.unwrap_or_default(),
        })
    }
}

fn choose_history(
    table: &Table,
    chosen: Option<History>,
    codec: Codec,
    has_tls: bool,
    protocol: &dyn Protocol,
) -> Result<History, Mistake> {
    match chosen {
        Some(History::Names) if !codec.has_names() => Err(table.mistake_at(
            "history",
            format!("`history` can't be \"names\" with {codec}"),
            "set `compression` to \"deflate\", \"zlib\" or \"gzip\", or `history` to \"message\" or \"shared\"",
        )),
        Some(history) => Ok(history),
        None if !has_tls => Ok(History::Shared),
        None if codec.has_names() => Ok(History::Names),
        None if protocol.is_framed() => Ok(History::Message),
        None => Err(table.mistake_at(
            "compression",
            format!("under TLS, {codec} can't keep messages apart with protocol {:?}, which may not show where they end", protocol.name()),
            format!(
                "set compression = \"deflate\"; or set `protocol` to one of: {}; or, if every publisher is trusted, set history = \"shared\"",
                protocol::names(|protocol| protocol.is_framed()).join(", ")
            ),
        )),
    }
}

fn settings(table: &Table, codec: Codec) -> Result<Settings, Mistake> {
    let defaults = Settings::new(codec, Medium::Link);
    let level = table.read("level", |value| {
        codec
            .check_level(value.whole_number().unwrap_or(i64::MAX))
            .map_err(|range| value.invalid(format!("{range}, written without quotes")))
    })?;
    let level = level.unwrap_or(defaults.level);
    let typesize = table.read("typesize", |value| value.integer(1..=255))?;
    let dictionary = table.read("dictionary", |value| dictionary(value, level))?;
    Ok(Settings {
        level,
        typesize: typesize.map_or(defaults.typesize, |size| size as u8),
        dictionary,
        ..defaults
    })
}

pub(super) fn dictionary(value: &Value, level: i32) -> Result<Arc<Dictionary>, Mistake> {
    let path = value.path()?;
    let dictionary = Dictionary::open(&path, level).map(Arc::new);
    dictionary.map_err(|error| value.mistake(format!("{path:?} {error}"), error.remedy()))
}
