//! The model file: a header, then the contents as MessagePack.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 8 | `BOWYER\r\n` |
//! | 4 | The format version, little-endian like the next two |
//! | 8 | The length of the contents |
//! | 4 | Their CRC-32 |

use serde::Deserialize;

use super::{Contents, Model};
use crate::error::refuse;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"BOWYER\r\n";
const VERSION: u32 = 1;
const HEADER: usize = 24;
/// Far deeper than any model nests, and far shallower than the stack.
const MAX_NESTING: usize = 32;

impl Model {
    /// The model as a file. Equal models give equal bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let contents = rmp_serde::to_vec_named(self.contents()).expect("writing to memory cannot fail");
        let (length, checksum) = (contents.len() as u64, crc32fast::hash(&contents));
        [MAGIC, &VERSION.to_le_bytes()[..], &length.to_le_bytes(), &checksum.to_le_bytes(), &contents]
            .concat()
    }

    /// Reads a file made by [`to_bytes`](Self::to_bytes), and checks all of it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let Some((header, contents)) =
            bytes.split_first_chunk::<HEADER>().filter(|(header, _)| header.starts_with(MAGIC))
        else {
            refuse!(ModelFile, "it does not start as a Bowyer model does");
        };
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let (version, length, checksum) =
            (number(&header[8..12]), number(&header[12..20]), number(&header[20..]));
        if version != u64::from(VERSION) {
            refuse!(ModelFile, "it has format version {version}, and this Bowyer reads up to {VERSION}");
        } else if length != contents.len() as u64 {
            refuse!(
                ModelFile,
                "it is truncated or extended: its contents have {} bytes, not {length}",
                contents.len()
            );
        } else if checksum != u64::from(crc32fast::hash(contents)) {
            refuse!(ModelFile, "it is corrupt: its checksum does not match");
        }
        let mut reader = rmp_serde::Deserializer::from_read_ref(contents);
        reader.set_max_depth(MAX_NESTING);
        Self::new(Contents::deserialize(&mut reader).map_err(|cause| Error::ModelFile(cause.to_string()))?)
    }
}
