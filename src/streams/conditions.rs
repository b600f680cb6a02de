//! A filter as people write it: `owner=A,B`, or `outputs.owner=A,B` among several streams.

use std::sync::Arc;

use super::StreamDef;
use crate::layout::{Allowed, Pattern};
use crate::util::text::excerpt;

/// One token's name and values, as they were written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// The token's name, perhaps after a stream's and a dot.
    pub name: String,
    pub values: Vec<String>,
}

/// Each stream's pattern. A condition that names no stream is for all, and those for one token add up.
/// The error says what is allowed.
pub fn patterns(streams: &[StreamDef], conditions: &[Condition]) -> Result<Vec<Pattern>, String> {
    let mut all: Vec<Vec<Allowed>> =
        streams.iter().map(|stream| vec![None; stream.tokens.len()]).collect();
    for Condition { name: written, values } in conditions {
        let name = written.trim().to_ascii_lowercase().replace('-', "_");
        let (only, name) = match name.split_once('.') {
            Some((stream, name)) => (Some(stream.trim()), name.trim()),
            None => (None, &*name),
        };
        let is_meant = |stream: &StreamDef| only.is_none_or(|only| only == stream.name);
        if !streams.iter().any(is_meant) {
            return Err(format!(
                "the filter {} names no stream that is read. Transactions that are brought along take no filter",
                excerpt(written)
            ));
        }
        for (stream, tokens) in streams.iter().zip(&mut all).filter(|(stream, _)| is_meant(stream))
        {
            let at = stream.place_of_token(name).map_err(|problem| match only {
                None if streams.len() > 1 => {
                    format!("{problem}. STREAM.NAME=VALUE is for one stream alone")
                }
                _ => problem,
            })?;
            let set = Arc::make_mut(tokens[at].get_or_insert_default());
            for value in values {
                set.insert(stream.spell(stream.tokens[at], value)?);
            }
        }
    }
    Ok(all.into_iter().map(Pattern::new).collect())
}

impl StreamDef {
    /// Text as the token `name` is spelt in keys.
    pub fn spell(&self, name: &str, text: &str) -> Result<String, String> {
        (self.spell_token)(name, text.trim())
            .map_err(|allowed| format!("{name}={} is not valid. Allowed: {allowed}", excerpt(text)))
    }

    /// `asset` stands for `asset_id`, and so on.
    fn place_of_token(&self, name: &str) -> Result<usize, String> {
        let is_named = |token: &&str| {
            *token != "height" && (*token == name || token.strip_suffix("_id") == Some(name))
        };
        self.tokens.iter().position(is_named).ok_or_else(|| {
            let allowed = match &self.tokens[1..] {
                [] => "a range of heights".into(),
                tokens => tokens.join(", "),
            };
            format!("{} cannot be filtered by {}. Allowed: {allowed}", self.name, excerpt(name))
        })
    }
}
