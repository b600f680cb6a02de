//! The file of `--filter NAME=@FILE`: a plain list of values, or a spreadsheet's export with a column of them.
//!
//! A value that is passed over in silence is a wallet whose records go missing. So only text that cannot be a
//! mistyped value counts as a title, a heading or a label, and anything doubtful is refused with its line.

use std::path::Path;

use anyhow::Context;

use crate::util::files;
use crate::util::text::excerpt;

/// Twice what the most ids that a filter may have take.
const MAX_MIB: u64 = 16;
const DELIMITERS: [u8; 5] = *b",;\t| ";
/// No word of a heading or a label is this long, and an id that has lost some digits still is.
const MIN_ID_CHARACTERS: usize = 32;

/// A token of a stream's keys.
pub struct Token<'a> {
    /// As the filter names it, such as `owner`.
    pub name: &'a str,
    /// Fails for text that is no value of it, and says what is allowed.
    pub check: &'a dyn Fn(&str) -> Result<(), String>,
}

struct Row {
    line: usize,
    cells: Vec<String>,
}

/// `option` is what names the file.
pub fn read(option: &str, path: &str, token: &Token<'_>) -> anyhow::Result<Vec<String>> {
    let text = files::read_text(Path::new(path), MAX_MIB)
        .with_context(|| format!("{option} cannot read {}", excerpt(path)))?;
    let values = token.values_in(&text).map_err(anyhow::Error::msg);
    let values = values.with_context(|| format!("{option} cannot use {}", excerpt(path)))?;
    anyhow::ensure!(!values.is_empty(), "{option} finds no value in {}", excerpt(path));
    Ok(values)
}

impl Token<'_> {
    fn values_in(&self, text: &str) -> Result<Vec<String>, String> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !is_comment(line));
        let words: Vec<(usize, &str)> =
            lines.flat_map(|(number, line)| words(line).map(move |word| (number, word))).collect();
        let Some(&(line, other)) = words.iter().find(|(_, word)| !self.is_value(word)) else {
            return Ok(words.into_iter().map(|(_, word)| word.to_owned()).collect());
        };

        let is_in_use = |delimiter: &u8| *delimiter == b',' || text.as_bytes().contains(delimiter);
        let tables =
            DELIMITERS.into_iter().filter(is_in_use).map(|delimiter| rows(&text, delimiter));
        let values = |rows: &Vec<Row>| {
            rows.iter().flat_map(|row| &row.cells).filter(|cell| self.is_value(cell)).count()
        };
        // Of equally good delimiters, this takes the first.
        let rows = tables.min_by_key(|rows| std::cmp::Reverse(values(rows))).unwrap_or_default();
        match self.column_of(&rows) {
            Some((column, first_row)) => self.values_of_column(&rows, column, first_row),
            None => {
                let (line, word) = words
                    .into_iter()
                    .find(|(_, word)| resembles_id(word) && !self.is_value(word))
                    .unwrap_or((line, other));
                let (problem, name) = (self.problem(line, word), self.name);
                Err(format!(
                    "{problem}. If the file is a table, give the column of values the heading `{name}`"
                ))
            }
        }
    }

    fn is_value(&self, text: &str) -> bool {
        (self.check)(text).is_ok()
    }

    fn problem(&self, line: usize, text: &str) -> String {
        format!("line {line}: {}", (self.check)(text).err().unwrap_or_default())
    }

    /// The column of the values, and the row at which they start.
    ///
    /// That is the one under the token's name, or else the only one with ids. Other values, such as numbers and
    /// kinds, need the heading, since a label or a mistake can look just like a title.
    fn column_of(&self, rows: &[Row]) -> Option<(usize, usize)> {
        let cells = || {
            let rows = rows.iter().enumerate().filter(|(_, row)| !row.is_comment());
            rows.flat_map(|(at, row)| {
                row.cells.iter().enumerate().map(move |(column, cell)| (column, at, cell))
            })
        };
        let is_id = |cell: &str| resembles_id(cell) && self.is_value(cell);
        let plain = |name: &str| {
            name.to_lowercase().replace([' ', '-'], "_").trim_end_matches("_id").to_owned()
        };
        let mut before_ids = cells().take_while(|(.., cell)| !is_id(cell));
        let headed = before_ids.find(|(.., cell)| plain(cell) == plain(self.name));
        let has_values =
            |column: usize| cells().any(|(other, _, cell)| other == column && self.is_value(cell));
        // A column headed `owner` may also hold people's names, beside their addresses.
        if let Some((column, heading, _)) = headed.filter(|(column, ..)| has_values(*column)) {
            return Some((column, heading + 1));
        }
        let mut ids = cells().filter(|(.., cell)| is_id(cell));
        let (column, first_row, _) = ids.next()?;
        ids.all(|(other, ..)| other == column).then_some((column, first_row))
    }

    fn values_of_column(
        &self,
        rows: &[Row],
        column: usize,
        first_row: usize,
    ) -> Result<Vec<String>, String> {
        let mut values = Vec::new();
        let heading = first_row.checked_sub(1).and_then(|row| rows[row].cells.get(column));
        for (at, row @ Row { line, cells }) in rows.iter().enumerate() {
            let cell = cells.get(column).map_or("", String::as_str);
            if row.is_comment() {
                if column > 0 && self.is_value(cell) {
                    return Err(format!(
                        "line {line} starts with `#`, so it may be a comment or a row. Remove the line, or the `#`"
                    ));
                }
                continue;
            }
            // Files that were joined repeat their heading.
            let is_due =
                at >= first_row && !cell.is_empty() && Some(cell) != heading.map(String::as_str);
            // A quote that is never closed takes the following lines into its cell.
            let elsewhere = cells.iter().filter(|other| !is_due || other.contains('\n'));
            let has_strays =
                |other: &&String| !(cell.is_empty() && at >= first_row && self.is_value(other));
            let stray = elsewhere
                .filter(has_strays)
                .flat_map(|other| words(other))
                .find(|word| resembles_id(word));
            match stray {
                Some(word) if self.is_value(word) => {
                    return Err(format!(
                        "line {line}: {} is not in a cell of its own in column {}",
                        excerpt(word),
                        column + 1
                    ));
                }
                Some(word) => return Err(self.problem(*line, word)),
                None if !is_due => {}
                None if self.is_value(cell) => values.push(cell.to_owned()),
                None => return Err(self.problem(*line, cell)),
            }
        }
        Ok(values)
    }
}

impl Row {
    fn is_comment(&self) -> bool {
        // A lone `#` is the usual heading of a column of row numbers.
        self.cells
            .first()
            .is_some_and(|first| is_comment(first) && (first != "#" || self.cells.len() == 1))
    }
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with('#')
}

/// Spreadsheets put `'` or `="…"` around text that must not become a number, and joined files have byte order marks.
fn is_padding(letter: char) -> bool {
    letter.is_whitespace() || ['"', '\'', '=', '\u{feff}'].contains(&letter)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_between = |letter: char| is_padding(letter) || [',', ';', '|'].contains(&letter);
    text.split(is_between).filter(|word| !word.is_empty())
}

fn resembles_id(word: &str) -> bool {
    let longest_run =
        word.split(|letter: char| !letter.is_ascii_alphanumeric()).map(str::len).max();
    word.starts_with("0x") || longest_run >= Some(MIN_ID_CHARACTERS)
}

fn rows(text: &str, delimiter: u8) -> Vec<Row> {
    let mut builder = csv::ReaderBuilder::new();
    let reader =
        builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let row = |record: csv::StringRecord| {
        let (byte, line) =
            record.position().map_or((0, 1), |at| (at.byte() as usize, at.line() as usize));
        // A record's position is that of the empty lines before it.
        let empty_lines = text.as_bytes()[byte..].iter().take_while(|byte| **byte == b'\n').count();
        let cells = record.iter().map(|cell| cell.trim_matches(is_padding).to_owned()).collect();
        Row { line: line + empty_lines, cells }
    };
    // Valid text in memory, with rows of any length, gives no error.
    reader.into_records().flatten().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::streams;

    /// `A`, `B` and `C` between `<` and `>` stand for ids, both in the text and in what is returned.
    fn read(name: &str, text: &str) -> Result<String, String> {
        let ids = ["A", "B", "C"]
            .map(|id| (format!("<{id}>"), format!("0x{}", id.to_lowercase().repeat(64))));
        let text = ids.iter().fold(text.to_owned(), |text, (short, id)| text.replace(short, id));
        let check = |text: &str| streams::named("outputs").unwrap().spell(name, text).map(drop);
        let shorten =
            |text: String| ids.iter().fold(text, |text, (short, id)| text.replace(id, short));
        Token { name, check: &check }
            .values_in(&text)
            .map(|values| shorten(values.join(" ")))
            .map_err(shorten)
    }

    #[test]
    fn lists_and_exports_give_their_values() {
        for text in [
            "# ours\n<A> , \"<B>\";\n#<C>\n",
            "Address\r<A>\r\r<B>",
            "Our wallets\n\nName,Address,Note\n\"Doe, J.\",\"<A>\",\"two\nlines\"\n,,\nO'Neil,<B>,\nNot yet,,\n",
            "sep=;\nName;Wallet\r\nDoe, J.;=\"<A>\"\r\nCaf\u{fffd}; '<B> \r\n",
            "<A>\tcold wallet\n#<C>\tgone\n<B>\thot\n",
            "<A> cold wallet\n<B> # hot\n",
            "#,Owner,Asset\n1,<A>,<C>\n2,<B>,<C>\n3,,<C>\n",
            "owner,address\nAnn,<A>\n\u{feff}owner,address\nBen,<B>\n",
        ] {
            assert_eq!(read("owner", text).as_deref(), Ok("<A> <B>"), "{text}");
        }
        assert_eq!(read("kind", "why,kind\nchange,coin\nrest,change").unwrap(), "coin change");
    }

    #[test]
    fn what_may_be_a_lost_value_is_refused_with_its_line() {
        for (text, words) in [
            (
                "name,address\r\nAnn,<A>\r\n\r\nBen,unknown\r\n",
                "line 4: owner=unknown is not valid",
            ),
            ("<A>0\n<B>", "line 1: owner=<A>0 is not valid"),
            ("name,address\nAnn,0x12\nBen,<B>", "line 2: owner=0x12"),
            ("<A>,<B>,0x12", "line 1: owner=0x12"),
            ("from,to\n<A>,<B>", "give the column of values the heading `owner`"),
            ("Ann,<A>\n\"Ben,<B>\nCy,<C>", "line 2: <B> is not in a cell of its own in column 2"),
            ("Ann,<A>\n#2,<B>", "line 2 starts with `#`"),
            ("name,address\n", "line 1: owner=name"),
        ] {
            let error = read("owner", text).unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
        assert!(read("kind", "coins\nchange").unwrap_err().contains("line 1: kind=coins"));
    }
}
