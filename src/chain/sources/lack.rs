//! Heights that are needed, and that no source gives.

use std::fmt;

use super::Origin;
use crate::values::{Height, HeightRange};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LackCause {
    /// No source says that it has them.
    NotOffered,
    /// A source has them, and its records fail a check or are damaged.
    Wrong(Origin),
    /// A source is failing or busy with a job, and may give them in a moment.
    Away,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lack {
    pub heights: HeightRange,
    pub node_first: Height,
    pub cause: LackCause,
    /// Why each source that has failed was passed over.
    pub problems: Vec<String>,
}

impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { heights, node_first, problems, .. } = self;
        match heights.len() {
            1 => write!(f, "block {heights} is needed")?,
            _ => write!(f, "blocks {heights} are needed")?,
        }
        write!(f, ", but the node starts at {node_first}")?;
        problems.iter().try_for_each(|problem| write!(f, ", and {problem}"))?;
        write!(f, ". Name a place that has them in HISTORY_URL, or use such a node")
    }
}
