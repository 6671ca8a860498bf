//! Comments in files whose lines end in a lone carriage return.
//!
//! The parser ends a comment only at a line feed, so it is shown line feeds.

use std::io::{self, Read};

use bytes::Bytes;

pub(in crate::tables) fn needs_line_feeds(comment: Option<u8>, terminator: Option<u8>) -> bool {
    comment.is_some() && terminator == Some(b'\r')
}

pub(in crate::tables) fn with_line_feeds(bytes: Bytes) -> Bytes {
    let mut bytes = Vec::from(bytes);
    put_line_feeds(&mut bytes);
    bytes.into()
}

pub(super) fn put_line_feeds(bytes: &mut [u8]) {
    bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
}

pub(super) struct WithLineFeeds<R>(pub R);

impl<R: Read> Read for WithLineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        put_line_feeds(&mut buffer[..length]);
        Ok(length)
    }
}
