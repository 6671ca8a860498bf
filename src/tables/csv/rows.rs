//! A CSV file's rows, with their lines and bytes.

use std::collections::VecDeque;
use std::io::{Cursor, Read};
use std::ops::Range;

use csv::{ErrorKind, StringRecord};
use datafusion::error::Result;

use super::dialect;
use super::quotes::{StrayQuotes, if_quotes_are_text};
use super::request::Request;

/// A row that is put after the file's own. It is not seen if a quote is still open.
const END: &str = "\u{3}end";

#[derive(Debug, Default)]
pub(super) struct Row {
    pub cells: StringRecord,
    /// The line on which it ends.
    pub line: u64,
    pub bytes: Range<u64>,
    /// The line on which it starts, if one of its cells goes on after a closing quote.
    pub stray_quote: Option<u64>,
}

pub(super) struct Rows<'a> {
    reader: csv::Reader<StrayQuotes<Box<dyn Read + 'a>>>,
    request: &'a Request,
    terminator: char,
    /// Whether the file's lines end in `terminator`, and not in a lone carriage return.
    has_terminator: bool,
    /// The parser has passed a row's line feed when it returns the row, unless a carriage return came first.
    lines_ahead: u64,
    /// Rows that may yet turn out to be the footer.
    pending: VecDeque<Row>,
}

impl<'a> Rows<'a> {
    pub fn new(head: &'a [u8], rest: impl Read + 'a, delimiter: u8, request: &'a Request) -> Self {
        let terminator = request.stock.terminator.unwrap_or(b'\n');
        let end = Cursor::new([&[terminator], END.as_bytes(), &[terminator]].concat());
        let bytes = StrayQuotes::new(Box::new(head.chain(rest).chain(end)) as _, delimiter, request);
        Self {
            reader: dialect::reader(request, delimiter).from_reader(bytes),
            request,
            terminator: terminator.into(),
            has_terminator: head.contains(&terminator),
            lines_ahead: u64::from(!head.contains(&b'\r')),
            pending: VecDeque::new(),
        }
    }

    /// Reads the next row into `row`, unless only the footer is left.
    pub fn next(&mut self, row: &mut Row) -> Result<bool> {
        while self.parse(row)? {
            let Some(footer) = self.request.skip_footer else { return Ok(true) };
            self.pending.push_back(std::mem::take(row));
            if self.pending.len() > footer
                && let Some(oldest) = self.pending.pop_front()
            {
                *row = oldest;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn parse(&mut self, row: &mut Row) -> Result<bool> {
        let (start, previous_line) = (self.reader.position().byte(), self.line());
        let parsed = self.reader.read_record(&mut row.cells);
        (row.line, row.bytes) = (self.line(), start..self.reader.position().byte());
        row.stray_quote = self.reader.get_mut().take_before(row.bytes.end).then_some(previous_line + 1);
        let cause = match parsed {
            Ok(_) if row.cells.len() == 1 && &row.cells[0] == END => return Ok(false),
            Ok(true) if !row.cells.as_slice().trim_end().ends_with(END) => return Ok(true),
            Ok(_) => {
                let cause = format!("the quote that opens on line {} is never closed", previous_line + 1);
                return Err(self.request.refuse(cause, vec![if_quotes_are_text()]));
            }
            Err(error) if matches!(error.kind(), ErrorKind::Utf8 { .. }) => {
                format!("line {} is not UTF-8 text. Save the file as UTF-8", row.line)
            }
            Err(error) => error.to_string(),
        };
        Err(self.request.refuse(cause, vec![]))
    }

    fn line(&self) -> u64 {
        let position = self.reader.position();
        if position.byte() == 0 { 0 } else { position.line().saturating_sub(self.lines_ahead) }
    }

    /// Whether a scan that splits the file at line ends would cut this row.
    pub fn spans_lines(&self, row: &Row) -> bool {
        row.cells.as_slice().contains(self.terminator)
    }

    /// DataFusion's scan reads a part of a file only if it is not compressed, and only between line ends.
    pub fn check_can_skip(&self) -> Result<()> {
        if self.request.stock.compression.is_compressed() {
            let cause = "a title or footer cannot be skipped in a compressed file. Unpack it";
            Err(self.request.refuse(cause, vec![]))
        } else if !self.has_terminator {
            let fix = ("If lines end in a carriage return", vec![("terminator", "13".into())]);
            Err(self.request.refuse("it has rows to skip, but no line feeds", vec![fix]))
        } else {
            Ok(())
        }
    }
}
