//! The model file.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use super::Model;
use crate::envelope::Envelope;
use crate::{Error, Result};

const FILE: Envelope = Envelope { kind: "model", mark: *b"BOWYER\r\n", version: 1 };

impl Model {
    /// The model as a file. Equal models give equal bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        FILE.seal(self.contents())
    }

    /// Reads a file made by [`to_bytes`](Self::to_bytes), and checks all of it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::new(FILE.open(bytes).map_err(Error::ModelFile)?)
    }
}

/// As the bytes of its file.
impl Serialize for Model {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.to_bytes())
    }
}

impl<'de> Deserialize<'de> for Model {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_bytes(&ByteBuf::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
