//! Parses lines into Arrow columns.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, Int64Builder, MapArray, RecordBatch, StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::error::Result;
use lexical_core::FromLexical;
use memchr::{memchr, memchr2};

/// What becomes of an index that a line has more than once.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Repeats {
    Refuse,
    Sum,
    Last,
}

/// What is wrong with a line.
#[derive(Debug, PartialEq)]
pub(super) enum Fault {
    Repeated(i64),
    Other(String),
}

fn entry_fields() -> Fields {
    vec![Field::new("key", DataType::Int64, false), Field::new("value", DataType::Float64, true)].into()
}

fn entries_field() -> FieldRef {
    Arc::new(Field::new("entries", DataType::Struct(entry_fields()), false))
}

pub(super) fn fields(has_qid: bool) -> Vec<Field> {
    let columns = [
        Some(("label", DataType::Float64)),
        has_qid.then_some(("qid", DataType::Int64)),
        Some(("features", DataType::Map(entries_field(), false))),
    ];
    columns.into_iter().flatten().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

/// Whether the line has a `qid`, or `None` if it holds no row.
pub(super) fn has_qid(line: &[u8]) -> Option<bool> {
    let text = without_bom(line).split(|&byte| byte == b'#').next()?;
    let mut words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.next().map(|_| words.next().is_some_and(|word| word.starts_with(b"qid:")))
}

/// Any line may have one, as files get joined with `cat`.
fn without_bom(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

/// The rows of the next batch.
pub(super) struct Rows {
    repeats: Repeats,
    labels: Vec<f64>,
    qids: Option<Int64Builder>,
    offsets: Vec<i32>,
    indices: Vec<i64>,
    values: Vec<f64>,
}

impl Rows {
    pub fn new(has_qid: bool, repeats: Repeats) -> Self {
        let qids = has_qid.then(Int64Builder::new);
        Self { repeats, labels: Vec::new(), qids, offsets: vec![0], indices: Vec::new(), values: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn entries(&self) -> usize {
        self.indices.len()
    }

    /// Adds the row on `line`, if it has one. After a fault, the rows are of no use.
    pub fn push(&mut self, line: &[u8]) -> Result<(), Fault> {
        let mut text = without_bom(line).trim_ascii();
        if let Some(end) = memchr2(b'#', b'\r', text) {
            if memchr(b'\r', &text[end..]).is_some() {
                return Err(Fault::Other(
                    "has a carriage return inside it. End lines with LF or CRLF".into(),
                ));
            }
            text = &text[..end];
        }
        if text.is_empty() {
            return Ok(());
        }
        let label = last_of_word(&mut text).ok_or_else(|| bad_label(text))?;
        let qid = match text.strip_prefix(b"qid:") {
            Some(mut rest) => {
                let qid =
                    last_of_word(&mut rest).ok_or_else(|| bad(text, "whose id is not a whole number"))?;
                text = rest;
                Some(qid)
            }
            None => None,
        };
        match &mut self.qids {
            Some(qids) if qid.is_some() => qids.append_option(qid),
            Some(_) => return Err(Fault::Other("has no qid, but the file's first row has one".into())),
            None if qid.is_some() => {
                return Err(Fault::Other("has a qid, but the file's first row has none".into()));
            }
            None => {}
        }

        let (start, mut previous, mut ascends) = (self.indices.len(), -1, true);
        while !text.is_empty() {
            let (index, value) = entry(&mut text).ok_or_else(|| bad_entry(text))?;
            ascends &= index > previous;
            previous = index;
            self.indices.push(index);
            self.values.push(value);
        }
        if !ascends {
            self.sort_row(start)?;
        }
        self.labels.push(label);
        self.offsets.push(self.indices.len() as i32);
        Ok(())
    }

    fn sort_row(&mut self, start: usize) -> Result<(), Fault> {
        let mut entries = Vec::from_iter(self.indices.drain(start..).zip(self.values.drain(start..)));
        entries.sort_by_key(|entry| entry.0);
        for same in entries.chunk_by(|a, b| a.0 == b.0) {
            let (index, last) = same[same.len() - 1];
            self.indices.push(index);
            self.values.push(match self.repeats {
                Repeats::Refuse if same.len() > 1 => return Err(Fault::Repeated(index)),
                Repeats::Sum => same.iter().map(|entry| entry.1).sum(),
                Repeats::Refuse | Repeats::Last => last,
            });
        }
        Ok(())
    }

    /// Takes the rows out.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let has_qid = self.qids.is_some();
        let mut next = Self::new(has_qid, self.repeats);
        next.indices.reserve(self.entries());
        next.values.reserve(self.entries());
        let Self { labels, qids, offsets, indices, values, .. } = std::mem::replace(self, next);

        let entries: Vec<ArrayRef> =
            vec![Arc::new(Int64Array::from(indices)), Arc::new(Float64Array::from(values))];
        let entries = StructArray::try_new(entry_fields(), entries, None)?;
        let features =
            MapArray::try_new(entries_field(), OffsetBuffer::new(offsets.into()), entries, None, false)?;
        let mut columns: Vec<ArrayRef> = vec![Arc::new(Float64Array::from(labels))];
        columns.extend(qids.map(|mut qids| Arc::new(qids.finish()) as ArrayRef));
        columns.push(Arc::new(features));
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields(has_qid))), columns)?)
    }
}

/// Takes a number that ends a word, and the blanks after it.
#[inline]
fn last_of_word<T: FromLexical>(text: &mut &[u8]) -> Option<T> {
    let (number, length) = lexical_core::parse_partial(text).ok()?;
    let (digits, rest) = text.split_at(length);
    // A lone sign would be read as the integer 0.
    let is_whole = !matches!(digits, [] | [b'+' | b'-']) && rest.first().is_none_or(u8::is_ascii_whitespace);
    is_whole.then(|| {
        *text = rest.trim_ascii_start();
        number
    })
}

/// Takes `index:value`, and the blanks after it.
#[inline]
fn entry(text: &mut &[u8]) -> Option<(i64, f64)> {
    text.first().filter(|byte| byte.is_ascii_digit())?;
    let (index, length) = lexical_core::parse_partial(text).ok()?;
    let mut rest = text[length..].strip_prefix(b":")?;
    let value = last_of_word(&mut rest)?;
    *text = rest;
    Some((index, value))
}

fn first_word(text: &[u8]) -> &[u8] {
    text.split(u8::is_ascii_whitespace).next().unwrap_or_default()
}

#[cold]
fn bad(text: &[u8], why: &str) -> Fault {
    const SHOWN: usize = 40;
    let word = first_word(text);
    let shown = String::from_utf8_lossy(&word[..word.len().min(SHOWN)]);
    Fault::Other(format!(
        "has '{}{}', {why}",
        shown.escape_debug(),
        if word.len() > SHOWN { "..." } else { "" }
    ))
}

#[cold]
fn bad_label(text: &[u8]) -> Fault {
    match first_word(text) {
        _ if text.contains(&0) => {
            Fault::Other("is not UTF-8 text. Unpack the file, or save it as UTF-8".into())
        }
        word if word.contains(&b':') => {
            bad(text, "where its label belongs. A label is one number, without a weight")
        }
        word if word.contains(&b',') => {
            bad(text, "where its label belongs. A label is one number, with a point before its decimals")
        }
        _ => bad(text, "where its label belongs, and that is not a number"),
    }
}

#[cold]
fn bad_entry(text: &[u8]) -> Fault {
    let word = first_word(text);
    let why = match memchr(b':', word).map(|colon| &word[..colon]) {
        None => "which is not index:value",
        Some(b"qid") => "which must come right after the label",
        Some(index)
            if index.first().is_some_and(u8::is_ascii_digit) && lexical_core::parse::<i64>(index).is_ok() =>
        {
            "whose value is not a number"
        }
        Some(_) => "whose index is not a whole number from 0 to 2^63 - 1",
    };
    bad(text, why)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    type Row = (f64, i64, Vec<(i64, f64)>);

    /// The same grammar, word by word with the standard library's parsers.
    fn naive(line: &[u8]) -> Result<Option<Row>, ()> {
        let line = String::from_utf8_lossy(line);
        let line = line.strip_prefix('\u{feff}').unwrap_or(&line).trim_ascii();
        if line.contains('\r') {
            return Err(());
        }
        let mut words = line.split('#').next().unwrap().split_ascii_whitespace();
        let Some(label) = words.next() else { return Ok(None) };
        let qid = words.next().and_then(|word| word.strip_prefix("qid:")).ok_or(())?;
        let mut entries = BTreeMap::new();
        for word in words {
            let (index, value) = word.split_once(':').filter(|_| !word.starts_with(['+', '-'])).ok_or(())?;
            entries.insert(index.parse().map_err(drop)?, value.parse().map_err(drop)?);
        }
        Ok(Some((label.parse().map_err(drop)?, qid.parse().map_err(drop)?, entries.into_iter().collect())))
    }

    #[test]
    fn mutated_lines_are_read_as_a_naive_parser_reads_them() {
        const LINE: &[u8] = b"+1 qid:7 0:1.5 12:-2e-3\t3:.25 12:inf 9223372036854775807:nan # note\r";
        const BYTES: &[u8] = b"0123456789 \t\r:#+-.eEqidnaf,_x\0\xff";
        let mut state = 1u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % bound
        };
        let mut accepted = 0;
        for _ in 0..30_000 {
            let mut line = LINE.to_vec();
            for _ in 0..1 + below(3) {
                let (at, byte) = (below(line.len()), BYTES[below(BYTES.len())]);
                match below(7) {
                    0 | 1 => line[at] = byte,
                    2 | 3 => line.insert(at, byte),
                    4 => line.truncate(at + 1),
                    _ if line.len() > 1 => _ = line.remove(at),
                    _ => {}
                }
            }
            let mut rows = Rows::new(true, Repeats::Last);
            let found = rows.push(&line).map_err(drop).map(|()| {
                let entries = rows.indices.iter().copied().zip(rows.values.iter().copied()).collect();
                Some((*rows.labels.first()?, rows.qids.as_ref()?.values_slice()[0], entries)) as Option<Row>
            });
            accepted += usize::from(found.is_ok());
            // As text, so that NaN equals NaN.
            assert_eq!(format!("{found:?}"), format!("{:?}", naive(&line)), "{}", line.escape_ascii());
        }
        assert!(accepted > 3000, "{accepted}");
    }
}
