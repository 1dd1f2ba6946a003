//! For `--all`: every codec, level and history that a pair can use, on a link that is kept full.

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::trial::{BATCH, PACKET_OVERHEAD, Trial};
use super::{SHARED_RISK, WORTHWHILE};
use crate::cli::bar::bar;
use crate::codec::{Codec, Dictionary, Medium, Settings};
use crate::message::{Encoding, History};
use crate::tunnel::simulation::packets::RECORD_OVERHEAD;

/// `link` is in bits a second.
pub fn compare(
    out: &mut impl Write,
    sample: &Path,
    [training, messages]: [&[Vec<u8>]; 2],
    link: f64,
) -> Result<()> {
    let dictionary = Dictionary::train_zstd(training).ok();
    let trials = choices(dictionary).into_iter().map(|encoding| Trial::run(encoding, messages, link));
    let trials = trials.collect::<Result<Vec<_>>>()?;
    writeln!(
        out,
        "\nA pair with no tunnel, with one connection that fills a link of {} Mbit/s.\n\
         Wire bytes include {RECORD_OVERHEAD} for each TLS record and {PACKET_OVERHEAD} for each packet. CPU is to encode and decode.\n",
        link / 1e6
    )?;
    print_table(out, &trials)?;
    recommend(out, &trials, sample)
}

fn choices(dictionary: Option<Vec<u8>>) -> Vec<Option<Encoding>> {
    let mut choices = vec![None];
    for codec in Codec::ALL {
        let defaults = Settings::new(codec, Medium::Link);
        let mut levels = vec![1, defaults.level, (*codec.levels().end()).min(9)];
        levels.dedup();
        for level in levels {
            let settings = Settings { level, ..defaults.clone() };
            // Names have no levels above the default.
            let has_names = codec.has_names() && level <= defaults.level;
            let histories =
                [Some(History::Shared), has_names.then_some(History::Names), Some(History::Message)];
            choices.extend(
                histories
                    .into_iter()
                    .flatten()
                    .map(|history| Some(Encoding { settings: settings.clone(), history })),
            );
            if let Some(dictionary) = dictionary
                .as_deref()
                .filter(|_| codec == Codec::Zstd)
                .and_then(|bytes| Dictionary::new(bytes, level).ok())
            {
                choices.push(Some(Encoding {
                    settings: Settings { dictionary: Some(dictionary.into()), ..settings },
                    history: History::Message,
                }));
            }
        }
    }
    choices
}

fn print_table(out: &mut impl Write, trials: &[Trial]) -> Result<()> {
    let most = trials.iter().map(|trial| trial.alone.per_second).fold(0.0, f64::max);
    writeln!(
        out,
        "codec    level  history         ratio  wire B/msg  CPU µs/msg  messages/s{:22}with batch",
        ""
    )?;
    for Trial { encoding, alone, batched } in trials {
        let name = encoding.as_ref().map_or("none".into(), |Encoding { settings, history }| {
            let dictionary = if settings.dictionary.is_some() { "+dict" } else { "" };
            format!("{:<8}{:>6}  {}{dictionary}", settings.codec, settings.level, history.name())
        });
        writeln!(
            out,
            "{name:<30}{:>7.2}{:>12.0}{:>12.1}{:>12.0} {} {:>10.0}",
            trials[0].alone.compressed / alone.compressed,
            alone.on_wire,
            alone.cpu_seconds * 1e6,
            alone.per_second,
            bar(alone.per_second, most, 20),
            batched.per_second
        )?;
    }
    Ok(())
}

/// The least CPU among those that carry nearly the most.
fn best<'a>(trials: impl Iterator<Item = &'a Trial> + Clone) -> Option<&'a Trial> {
    let most = trials.clone().map(|trial| trial.alone.per_second).fold(0.0, f64::max);
    trials
        .filter(|trial| trial.alone.per_second * WORTHWHILE >= most)
        .min_by(|a, b| a.alone.cpu_seconds.total_cmp(&b.alone.cpu_seconds))
}

fn recommend(out: &mut impl Write, trials: &[Trial], sample: &Path) -> Result<()> {
    let uncompressed = &trials[0];
    let is_kept_apart =
        |trial: &&Trial| trial.encoding.as_ref().is_some_and(|encoding| encoding.history != History::Shared);
    // zlib and gzip are deflate with a checksum, so only noise could put them ahead of it.
    let is_candidate = |trial: &&Trial| {
        trial
            .encoding
            .as_ref()
            .is_some_and(|encoding| !matches!(encoding.settings.codec, Codec::Zlib | Codec::Gzip))
    };
    let candidates = trials.iter().filter(is_candidate);
    let (Some(fastest), Some(apart)) = (best(candidates.clone()), best(candidates.filter(is_kept_apart)))
    else {
        return Ok(());
    };
    let gain = |trial: &Trial| trial.alone.per_second / uncompressed.alone.per_second;
    let shrinks =
        trials.iter().any(|trial| trial.batched.compressed * WORTHWHILE < uncompressed.alone.compressed);
    if !shrinks || gain(fastest) < WORTHWHILE {
        let why = match shrinks {
            false => {
                "These messages don't shrink: they are already compressed or encrypted, or too few and small"
            }
            true => "At this link speed and message size, packets or CPU are the limit and not bytes",
        };
        return Ok(writeln!(out, "\n{why}.\nA compressing proxy won't help.\n\ncompression = \"none\"")?);
    }
    writeln!(
        out,
        "\n# For the link's leg at both ends: in [[port]] beside the broker, in [port.broker] beside the clients."
    )?;
    let chosen = if gain(apart) * WORTHWHILE >= gain(fastest) { apart } else { fastest };
    if !is_kept_apart(&chosen) {
        writeln!(out, "{SHARED_RISK}")?;
        writeln!(
            out,
            "# To keep messages apart under TLS, name the `protocol` and use these instead ({:.1}x the messages):",
            gain(apart)
        )?;
        keys(apart, sample).iter().try_for_each(|line| writeln!(out, "#   {line}"))?;
    }
    writeln!(out, "# This carries {:.1}x the messages of an uncompressed link:", gain(chosen))?;
    keys(chosen, sample).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    if chosen.batched.per_second > chosen.alone.per_second * WORTHWHILE {
        let gain = chosen.batched.per_second / uncompressed.alone.per_second;
        writeln!(
            out,
            "# batch = \"{}\"  # {gain:.1}x, if messages may wait that long",
            humantime::format_duration(BATCH)
        )?;
    }
    Ok(())
}

fn keys(trial: &Trial, sample: &Path) -> Vec<String> {
    let Some(Encoding { settings, history }) = &trial.encoding else { return Vec::new() };
    let mut keys = vec![
        format!("compression = \"{}\"", settings.codec),
        format!("level = {}", settings.level),
        format!("history = \"{}\"", history.name()),
    ];
    if settings.dictionary.is_some() {
        keys.push(format!("dictionary = \"messages.dict\"  # zipwire train {sample:?} -o messages.dict"));
    }
    keys
}
