//! The ends of a range of heights, as a command is given them.

use super::Height;

/// What `--from` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AskedStart {
    /// The lowest height that the stream has.
    First,
    Height(Height),
}

impl AskedStart {
    pub fn height(self) -> Option<Height> {
        if let Self::Height(height) = self { Some(height) } else { None }
    }
}

/// What `--to` says.
#[derive(Clone, Copy)]
pub enum AskedEnd {
    /// The newest height when the command starts.
    Latest,
    Height(Height),
}

impl AskedEnd {
    pub fn height(self) -> Option<Height> {
        if let Self::Height(height) = self { Some(height) } else { None }
    }
}
