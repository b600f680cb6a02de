//! Which column a field goes to, when several ABIs give one event different types. No IO.
//!
//! A field has one column whatever its ABI, or a sum over that column would silently miss rows.

use super::fields::{EventField, Holds};
use super::layout::TableLayout;
use super::names;
use crate::mirror::Error;
use crate::util::text::excerpt;

impl Holds {
    /// What a column that holds `self` has to hold in order to take `other` too, if it can.
    fn joined(self, other: Self) -> Option<Self> {
        use Holds::{Digits, Id, IdentityId, Integer, Json, Text};
        match (self, other) {
            (Digits(own), Digits(other)) => Some(Digits(own.max(other))),
            (Integer, Digits(_)) | (Id, Text) => Some(other),
            (Digits(_), Integer) | (Text, Id) | (Id, IdentityId) | (IdentityId, Id) => Some(self),
            // An enum is text until one of its variants holds something. The column keeps its form.
            (Text, Json) | (Json, Text) => Some(self),
            _ => (self == other).then_some(self),
        }
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::Boolean => "a boolean",
            Self::Integer | Self::Digits(_) => "a number",
            Self::Text => "text",
            Self::Id => "an id",
            Self::IdentityId | Self::IdentityKind => "an Identity",
            Self::Json => "JSON",
        }
    }
}

impl EventField {
    fn joined(&self, other: &Self) -> Option<Holds> {
        self.holds.joined(other.holds).filter(|_| self.path == other.path)
    }

    /// Whether both stand for the same part of an event, or one for a part of the other.
    fn overlaps(&self, other: &Self) -> bool {
        (self.path.starts_with(&other.path) || other.path.starts_with(&self.path))
            && ![self.holds, other.holds].contains(&Holds::IdentityKind)
    }
}

impl TableLayout {
    /// The places of the columns that get `field`. The first is added or widened if need be.
    ///
    /// There is a second only where release 0.1.1 gave a widened field a column of its own, such as `amount_2`.
    /// A new column takes none of the names in `common`.
    pub fn places_of(&mut self, field: &EventField, common: &[&str]) -> Result<Vec<usize>, Error> {
        let mut columns = self.columns.iter().enumerate();
        let Some((first, holds)) = columns.find_map(|(at, (_, it))| Some((at, it.joined(field)?)))
        else {
            return self.add(field, common).map(|place| vec![place]);
        };
        let twins = columns.filter(|(_, (_, it))| it == field).map(|(at, _)| at);
        let places = [first].into_iter().chain(twins).collect();
        self.columns[first].1.holds = holds;
        Ok(places)
    }

    fn add(&mut self, field: &EventField, common: &[&str]) -> Result<usize, Error> {
        if let Some((column, other)) = self.columns.iter().find(|(_, it)| it.overlaps(field)) {
            let path = if field.path.len() < other.path.len() { &field.path } else { &other.path };
            let form = |of: &EventField| match of.path.len() > path.len() {
                true => "a struct or a tuple",
                false => of.holds.in_words(),
            };
            let (what, own) = match &path[..] {
                [] => ("the type".into(), "table"),
                path => (format!("the field {}", excerpt(&path.join("."))), "column"),
            };
            return Err(Error::unusable(format!(
                "its table {} would need {} and {} in the column {column}, because its ABIs differ. \
                 To go on, rename {what} in the newer ABI's file, which gives it a {own} of its own",
                self.name,
                form(other),
                form(field),
            )));
        }
        let present: Vec<&str> = self.columns.iter().map(|(name, _)| &**name).collect();
        let name = names::column(&field.words(), common, &present);
        self.columns.push((name, field.clone()));
        Ok(self.columns.len() - 1)
    }

    /// The place of each column such as `amount_2`, after that of the column which now takes its values too.
    pub fn twins(&self) -> impl Iterator<Item = (usize, usize)> {
        self.columns.iter().enumerate().filter_map(|(twin, (_, field))| {
            let takes = |(_, it): &(_, EventField)| it.joined(field) == Some(it.holds);
            Some((self.columns[..twin].iter().position(takes)?, twin))
        })
    }
}
