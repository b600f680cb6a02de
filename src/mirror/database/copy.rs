//! Rows in the binary format of PostgreSQL's `COPY`, which the server stores without parsing them. No IO.

use super::{ColumnType, SqlColumn, SqlRow, SqlValue};

/// The signature, no flags, and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// Stands for a null's length, and as two bytes for the end of the rows.
const NONE: [u8; 4] = [0xff; 4];
const JSONB_VERSION: u8 = 1;
/// A `NUMERIC` is a list of groups of this many decimal digits.
const GROUP_DIGITS: usize = 4;

/// Whether a column of `sql_type` reads what [`encode`] writes for `kind`.
pub fn is_read_by(sql_type: &str, kind: ColumnType) -> bool {
    match kind {
        ColumnType::Number { .. } => sql_type.starts_with("numeric"),
        _ => sql_type.eq_ignore_ascii_case(&super::postgres::type_of(kind)),
    }
}

/// `None` if a value is not of its column's kind.
pub fn encode(columns: &[SqlColumn], rows: &[SqlRow]) -> Option<Vec<u8>> {
    let room = |value: &SqlValue| match value {
        SqlValue::Text(Some(text)) => text.len() + 16,
        _ => 16,
    };
    let mut bytes = Vec::with_capacity(rows.iter().flatten().map(room).sum());
    bytes.extend_from_slice(HEADER);
    for row in rows {
        bytes.extend(i16::try_from(row.len()).ok()?.to_be_bytes());
        for (value, column) in row.iter().zip(columns) {
            add_value(&mut bytes, value, column.kind)?;
        }
    }
    bytes.extend_from_slice(&NONE[..2]);
    Some(bytes)
}

fn add_value(bytes: &mut Vec<u8>, value: &SqlValue, kind: ColumnType) -> Option<()> {
    bytes.extend(NONE);
    let start = bytes.len();
    match (value, kind) {
        (SqlValue::Integer(None) | SqlValue::Text(None), _) => return Some(()),
        (SqlValue::Integer(Some(number)), ColumnType::Integer) => {
            bytes.extend(number.to_be_bytes())
        }
        (SqlValue::Integer(Some(number)), ColumnType::Boolean) => bytes.push((*number != 0).into()),
        (SqlValue::Text(Some(text)), ColumnType::Text) => bytes.extend_from_slice(text.as_bytes()),
        (SqlValue::Text(Some(json)), ColumnType::Json) => {
            bytes.push(JSONB_VERSION);
            bytes.extend_from_slice(json.as_bytes());
        }
        (SqlValue::Text(Some(digits)), ColumnType::Number { .. }) => add_numeric(bytes, digits)?,
        _ => return None,
    }
    let length = i32::try_from(bytes.len() - start).ok()?;
    bytes[start - NONE.len()..start].copy_from_slice(&length.to_be_bytes());
    Some(())
}

fn add_numeric(bytes: &mut Vec<u8>, digits: &str) -> Option<()> {
    let groups = digits.as_bytes().rchunks(GROUP_DIGITS).rev();
    let count = u16::try_from(groups.len()).ok()?;
    let (first_power, sign, decimals) = (count.checked_sub(1)?, 0, 0);
    for field in [count, first_power, sign, decimals] {
        bytes.extend(field.to_be_bytes());
    }
    for group in groups {
        let add = |sum: u16, digit: &u8| {
            digit.is_ascii_digit().then(|| sum * 10 + u16::from(digit - b'0'))
        };
        bytes.extend(group.iter().try_fold(0, add)?.to_be_bytes());
    }
    Some(())
}
