//! A Sway type with its generics filled in: all that decoding needs to know.

use std::sync::Arc;

use crate::values::Id;

/// Types share their parts, so one is small even where its values are not.
#[derive(Debug)]
pub struct Type {
    pub form: Form,
    /// The hash of all that decides how it is decoded. Mirrors store it, so the way it is made is fixed.
    pub shape: Id,
    /// How many types lie within each other, itself included.
    pub(super) depth: usize,
    /// No value of it is shorter.
    pub(super) min_bytes: u64,
}

/// A struct's field, or an enum's variant.
#[derive(Debug)]
pub struct Component {
    #[cfg_attr(not(feature = "mirror"), allow(dead_code))]
    pub name: String,
    /// The name as a JSON string.
    pub(super) quoted: String,
    pub of: Arc<Type>,
}

/// Where a length is `None`, each value starts with its own.
#[derive(Debug)]
pub enum Form {
    Unit,
    Bool,
    Unsigned { bytes: u8 },
    Bytes { length: Option<u64> },
    Text { length: Option<u64> },
    List { item: Arc<Type>, length: Option<u64> },
    Tuple(Vec<Arc<Type>>),
    Struct(Vec<Component>),
    Enum(Vec<Component>),
    Option(Arc<Type>),
}

/// Lengths and the numbers of variants take this many bytes.
pub(super) const WORD: u64 = 8;

impl Component {
    pub(super) fn new(name: &str, of: Arc<Type>) -> Self {
        Self { name: name.into(), quoted: serde_json::Value::from(name).to_string(), of }
    }
}

impl Type {
    pub(super) fn new(form: Form) -> Arc<Self> {
        let named = |what: &str, members: &[Component]| {
            members.iter().fold(what.to_owned(), |text, member| text + &member.quoted)
        };
        let sized = |what: &str, length: &Option<u64>| {
            length.map_or(what.to_owned(), |length| format!("{what}{length}"))
        };
        let (own, parts): (String, Vec<&Arc<Self>>) = match &form {
            Form::Unit => ("unit".into(), Vec::new()),
            Form::Bool => ("bool".into(), Vec::new()),
            Form::Unsigned { bytes } => (format!("unsigned{bytes}"), Vec::new()),
            Form::Bytes { length } => (sized("bytes", length), Vec::new()),
            Form::Text { length } => (sized("text", length), Vec::new()),
            Form::List { item, length } => (sized("list", length), vec![item]),
            Form::Tuple(items) => ("tuple".into(), items.iter().collect()),
            Form::Struct(all) => (named("struct", all), all.iter().map(|it| &it.of).collect()),
            Form::Enum(all) => (named("enum", all), all.iter().map(|it| &it.of).collect()),
            Form::Option(inner) => ("option".into(), vec![inner]),
        };
        let sizes = parts.iter().map(|part| part.min_bytes);
        let min_bytes = match &form {
            Form::Bool => 1,
            Form::Unsigned { bytes } => (*bytes).into(),
            Form::Bytes { length } | Form::Text { length } => length.unwrap_or(WORD),
            Form::List { item, length } => {
                length.map_or(WORD, |length| length.saturating_mul(item.min_bytes))
            }
            Form::Unit | Form::Tuple(_) | Form::Struct(_) => sizes.fold(0, u64::saturating_add),
            Form::Enum(_) | Form::Option(_) => WORD,
        };
        let hashed: Vec<&[u8]> =
            [own.as_bytes()].into_iter().chain(parts.iter().map(|it| &it.shape.0[..])).collect();
        let (shape, depth) = (Id::sha256(&hashed), parts.iter().map(|part| part.depth).max());
        Arc::new(Self { form, shape, depth: depth.unwrap_or(0) + 1, min_bytes })
    }

    pub fn is_unit(&self) -> bool {
        matches!(self.form, Form::Unit)
    }
}
