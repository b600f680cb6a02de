//! Reads streams, keys and filters as people type them.

use anyhow::{anyhow, bail};

use crate::streams::{self, StreamDef};
use crate::util::text::excerpt;
use crate::values::Height;

pub fn stream(name: &str) -> Result<StreamDef, String> {
    streams::named(name).copied().ok_or_else(|| format!("the streams are {}", streams::names()))
}

/// The named streams in their usual order, each once; `otherwise` if none is named.
pub fn chosen(named: &[StreamDef], otherwise: &[StreamDef]) -> Vec<StreamDef> {
    let wanted = if named.is_empty() { otherwise } else { named };
    streams::ALL
        .iter()
        .filter(|stream| wanted.iter().any(|wanted| wanted.name == stream.name))
        .copied()
        .collect()
}

pub fn check_heights(from: Option<Height>, to: Option<Height>) -> anyhow::Result<()> {
    match from.zip(to) {
        Some((from, to)) if from > to => bail!("--from {from} is above --to {to}"),
        _ => Ok(()),
    }
}

fn spell(stream: &StreamDef, name: &str, text: &str) -> anyhow::Result<String> {
    (stream.spell_token)(name, text.trim())
        .map_err(|allowed| anyhow!("{name}={} is not valid. Allowed: {allowed}", excerpt(text)))
}

/// A key as it is stored.
pub fn key(stream: &StreamDef, text: &str) -> anyhow::Result<String> {
    let tokens: Vec<&str> = text.split('.').collect();
    if tokens.len() != stream.tokens.len() {
        bail!(
            "{} is not a key of {}, whose keys are {}",
            excerpt(text),
            stream.name,
            stream.tokens.join(".")
        );
    }
    let spelt = stream.tokens.iter().zip(tokens).map(|(name, token)| spell(stream, name, token));
    Ok(spelt.collect::<anyhow::Result<Vec<_>>>()?.join("."))
}

/// The wildcard for filters such as `owner=0x…`. `asset` stands for `asset_id`, and so on.
pub fn pattern(stream: &StreamDef, filters: &[String]) -> anyhow::Result<String> {
    let mut tokens = vec!["*".to_owned(); stream.tokens.len()];
    for filter in filters.iter().flat_map(|filter| filter.split(',')) {
        let Some((name, value)) = filter.split_once('=') else {
            bail!("--filter {} is not NAME=VALUE", excerpt(filter))
        };
        let name = name.trim().to_ascii_lowercase().replace('-', "_");
        let is_named = |token: &&str| {
            *token != "height" && (*token == name || token.strip_suffix("_id") == Some(&name))
        };
        let Some(at) = stream.tokens.iter().position(is_named) else {
            let allowed = if stream.tokens.len() == 1 {
                "--from and --to".into()
            } else {
                stream.tokens[1..].join(", ")
            };
            bail!("{} cannot be filtered by {}. Allowed: {allowed}", stream.name, excerpt(&name));
        };
        let token = spell(stream, stream.tokens[at], value)?;
        if tokens[at] != "*" && tokens[at] != token {
            bail!("--filter has two values for {name}, and no record has both");
        }
        tokens[at] = token;
    }
    Ok(tokens.join("."))
}
