//! Quotes that are part of a value, as in `"Big one` and `12" pipe`. The parser would take all between them for one cell.

use std::collections::VecDeque;
use std::io::{self, Read};

use memchr::{memchr, memchr2};

use super::request::{Fix, Request};

pub(super) fn if_quotes_are_text() -> (&'static str, Fix) {
    ("If quotes are ordinary characters", vec![("quote", String::new())])
}

#[derive(Clone, Copy)]
enum State {
    Unquoted,
    Comment,
    Quoted,
    Escaped,
    /// After a quote that ends the cell, unless it is doubled.
    Closed,
}

/// Passes bytes on, and notes where a cell goes on after its closing quote. The parser says nothing of that.
pub(super) struct StrayQuotes<R> {
    input: R,
    quote: u8,
    escape: u8,
    comment: Option<u8>,
    delimiter: u8,
    terminator: u8,
    state: State,
    previous: u8,
    bytes_read: u64,
    strays: VecDeque<u64>,
}

impl<R> StrayQuotes<R> {
    pub fn new(input: R, delimiter: u8, request: &Request) -> Self {
        let options = &request.stock;
        let terminator = options.terminator.unwrap_or(b'\n');
        Self {
            input,
            quote: options.quote,
            escape: options.escape.unwrap_or(options.quote),
            comment: options.comment,
            delimiter,
            terminator,
            state: State::Unquoted,
            previous: terminator,
            bytes_read: 0,
            strays: VecDeque::new(),
        }
    }

    /// Whether there is one before the byte `end`, and since the last call.
    pub fn take_before(&mut self, end: u64) -> bool {
        let count = self.strays.partition_point(|&stray| stray < end);
        self.strays.drain(..count).count() > 0
    }

    fn ends_line(&self, byte: u8) -> bool {
        byte == self.terminator || byte == b'\r'
    }

    fn scan(&mut self, bytes: &[u8]) {
        let mut at = 0;
        while at < bytes.len() {
            let skipped = match self.state {
                State::Unquoted => memchr2(self.quote, self.comment.unwrap_or(self.quote), &bytes[at..]),
                State::Comment => memchr(b'\n', &bytes[at..]),
                State::Quoted => memchr2(self.quote, self.escape, &bytes[at..]),
                State::Escaped | State::Closed => Some(0),
            };
            let Some(skipped) = skipped else { break };
            at += skipped;
            self.state = self.after(bytes, at);
            at += 1;
        }
        self.previous = bytes.last().copied().unwrap_or(self.previous);
        self.bytes_read += bytes.len() as u64;
    }

    fn after(&mut self, bytes: &[u8], at: usize) -> State {
        let (byte, previous) = (bytes[at], at.checked_sub(1).map_or(self.previous, |before| bytes[before]));
        let starts_line =
            self.ends_line(previous) || self.bytes_read == 0 && &bytes[..at] == "\u{feff}".as_bytes();
        match self.state {
            State::Unquoted if byte == self.quote && (starts_line || previous == self.delimiter) => {
                State::Quoted
            }
            State::Unquoted if starts_line => State::Comment,
            State::Unquoted | State::Comment => State::Unquoted,
            State::Quoted if byte == self.quote => State::Closed,
            State::Quoted => State::Escaped,
            State::Escaped => State::Quoted,
            State::Closed if byte == self.quote && previous == self.quote => State::Quoted,
            State::Closed if byte == self.delimiter || self.ends_line(byte) => State::Unquoted,
            State::Closed if byte == b' ' => State::Closed,
            State::Closed => {
                self.strays.push_back(self.bytes_read + at as u64);
                State::Unquoted
            }
        }
    }
}

impl<R: Read> Read for StrayQuotes<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.scan(&buffer[..length]);
        Ok(length)
    }
}
