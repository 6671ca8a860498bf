//! The frame around model and checkpoint files: a header, then the contents as MessagePack.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 8 | A mark for the kind of file |
//! | 4 | The format version, little-endian like the next two |
//! | 8 | The length of the contents |
//! | 4 | Their CRC-32 |

use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER: usize = 24;
/// Far deeper than any contents nest, and far shallower than the stack.
const MAX_NESTING: usize = 32;

pub(crate) struct Envelope {
    pub kind: &'static str,
    pub mark: [u8; 8],
    pub version: u32,
}

impl Envelope {
    pub fn seal(&self, contents: &impl Serialize) -> Vec<u8> {
        let contents = rmp_serde::to_vec_named(contents).expect("writing to memory cannot fail");
        let (length, checksum) = (contents.len() as u64, crc32fast::hash(&contents));
        [
            &self.mark[..],
            &self.version.to_le_bytes(),
            &length.to_le_bytes(),
            &checksum.to_le_bytes(),
            &contents,
        ]
        .concat()
    }

    /// The contents, or what is wrong with the file.
    pub fn open<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, String> {
        let Some((header, contents)) =
            bytes.split_first_chunk::<HEADER>().filter(|file| file.0.starts_with(&self.mark))
        else {
            return Err(format!("it does not start as a Bowyer {} does", self.kind));
        };
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let (version, length, checksum) =
            (number(&header[8..12]), number(&header[12..20]), number(&header[20..]));
        if version != u64::from(self.version) {
            return Err(format!(
                "it has format version {version}, and this Bowyer reads version {}",
                self.version
            ));
        } else if length != contents.len() as u64 {
            return Err(format!(
                "it is truncated or extended: its contents have {} bytes, not {length}",
                contents.len()
            ));
        } else if checksum != u64::from(crc32fast::hash(contents)) {
            return Err("it is corrupt: its checksum does not match".into());
        }
        let mut reader = rmp_serde::Deserializer::from_read_ref(contents);
        reader.set_max_depth(MAX_NESTING);
        T::deserialize(&mut reader).map_err(|cause| cause.to_string())
    }
}
