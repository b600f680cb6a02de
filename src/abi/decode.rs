//! Turns a value in Fuel's encoding, version 1, into JSON. The bytes may be anybody's.

use std::fmt::Write;

use super::types::{Component, Form, Type};

/// A log's JSON may be this large whatever the log's size, and then this many times larger than the log.
const FREE_JSON_BYTES: usize = 64 << 10;
const MAX_GROWTH: usize = 256;
/// PostgreSQL could not hold every list that is larger.
const MAX_JSON_BYTES: usize = 16 << 20;

struct Decoder<'a> {
    left: &'a [u8],
    json: String,
    /// Each value adds to the JSON, so this bounds time as well as memory.
    max_json_bytes: usize,
}

/// An error says what is wrong with the bytes.
pub(super) fn to_json(of: &Type, data: &[u8]) -> Result<String, String> {
    let allowed = data.len().saturating_mul(MAX_GROWTH).saturating_add(FREE_JSON_BYTES);
    let max_json_bytes = allowed.min(MAX_JSON_BYTES);
    let json = String::with_capacity(data.len().min(1 << 10) * 3 + 64);
    let mut decoder = Decoder { left: data, json, max_json_bytes };
    decoder.value(of)?;
    decoder.make_room(0)?;
    match decoder.left.len() {
        0 => Ok(decoder.json),
        more => Err(format!("{more} bytes are left over after the value")),
    }
}

impl<'a> Decoder<'a> {
    fn take(&mut self, count: u64) -> Result<&'a [u8], String> {
        let taken = usize::try_from(count).ok().and_then(|count| self.left.split_off(..count));
        taken.ok_or_else(|| format!("{count} bytes are needed where {} are left", self.left.len()))
    }

    /// The next `count` bytes, at the end of `N` zeros.
    fn padded<const N: usize>(&mut self, count: u8) -> Result<[u8; N], String> {
        let mut number = [0; N];
        number[N - usize::from(count)..].copy_from_slice(self.take(count.into())?);
        Ok(number)
    }

    fn word(&mut self) -> Result<u64, String> {
        self.padded(8).map(u64::from_be_bytes)
    }

    fn length(&mut self, fixed: Option<u64>) -> Result<u64, String> {
        fixed.map_or_else(|| self.word(), Ok)
    }

    fn make_room(&self, bytes: usize) -> Result<(), String> {
        match self.json.len().saturating_add(bytes) <= self.max_json_bytes {
            true => Ok(()),
            false => Err(format!("its JSON would be larger than {} bytes", self.max_json_bytes)),
        }
    }

    fn write(&mut self, text: std::fmt::Arguments<'_>) {
        // Writing to a `String` cannot fail.
        let _ = self.json.write_fmt(text);
    }

    fn value(&mut self, of: &Type) -> Result<(), String> {
        self.make_room(0)?;
        match &of.form {
            Form::Unit => self.json.push_str("null"),
            Form::Bool => match self.padded::<1>(1)? {
                [0] => self.json.push_str("false"),
                [1] => self.json.push_str("true"),
                [other] => return Err(format!("a bool is {other}")),
            },
            Form::Unsigned { bytes } => self.unsigned(*bytes)?,
            Form::Bytes { length } => {
                let length = self.length(*length)?;
                let bytes = self.take(length)?;
                self.make_room(bytes.len().saturating_mul(2))?;
                self.write(format_args!("\"{:#x}\"", const_hex::display(bytes)));
            }
            Form::Text { length } => {
                let length = self.length(*length)?;
                // Contracts cut text by bytes, so it may end inside a letter.
                let text = String::from_utf8_lossy(self.take(length)?);
                self.make_room(text.len())?;
                self.write(format_args!("{}", serde_json::Value::from(text)));
            }
            Form::List { item, length } => {
                let length = self.length(*length)?;
                if length.saturating_mul(item.min_bytes) > self.left.len() as u64 {
                    let left = self.left.len();
                    return Err(format!("{length} items cannot be in the {left} bytes left"));
                }
                self.between('[', ']', 0..length, |decoder, _| decoder.value(item))?;
            }
            Form::Tuple(items) => self.between('[', ']', items, |all, item| all.value(item))?,
            Form::Struct(fields) => self.between('{', '}', fields, Self::member)?,
            Form::Enum(variants) => match &variants[self.variant(variants.len())?] {
                variant if variant.of.is_unit() => self.json.push_str(&variant.quoted),
                variant => self.between('{', '}', [variant], Self::member)?,
            },
            Form::Option(inner) => match self.variant(2)? {
                0 => self.json.push_str("null"),
                _ => self.inside_option(inner)?,
            },
        }
        Ok(())
    }

    /// An `Option` is written as an enum here, or its `None` would read as the outer one's.
    fn inside_option(&mut self, of: &Type) -> Result<(), String> {
        let Form::Option(inner) = &of.form else { return self.value(of) };
        match self.variant(2)? {
            0 => self.json.push_str("\"None\""),
            _ if inner.is_unit() => self.json.push_str("\"Some\""),
            _ => {
                self.json.push_str("{\"Some\":");
                self.inside_option(inner)?;
                self.json.push('}');
            }
        }
        Ok(())
    }

    /// Only up to 32 bits is it a JSON number, which JavaScript would round beyond 53.
    fn unsigned(&mut self, bytes: u8) -> Result<(), String> {
        if bytes > 8 {
            let number = ethnum::U256::from_be_bytes(self.padded(bytes)?);
            self.write(format_args!("\"{number}\""));
        } else {
            let number = u64::from_be_bytes(self.padded(bytes)?);
            let quote = if bytes == 8 { "\"" } else { "" };
            self.json.extend([quote, itoa::Buffer::new().format(number), quote]);
        }
        Ok(())
    }

    fn variant(&mut self, count: usize) -> Result<usize, String> {
        let number = self.word()?;
        let known = usize::try_from(number).ok().filter(|number| *number < count);
        known.ok_or_else(|| format!("an enum of {count} variants has none numbered {number}"))
    }

    fn member(&mut self, member: &Component) -> Result<(), String> {
        self.json.extend([&member.quoted, ":"]);
        self.value(&member.of)
    }

    fn between<T>(
        &mut self,
        open: char,
        close: char,
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Result<(), String>,
    ) -> Result<(), String> {
        self.json.push(open);
        for (place, item) in items.into_iter().enumerate() {
            if place > 0 {
                self.json.push(',');
            }
            write(self, item)?;
        }
        self.json.push(close);
        Ok(())
    }
}
