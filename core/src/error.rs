//! The crate's error type.

use arrow::error::ArrowError;

/// A result whose error is Bowyer's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong in loading data, training or predicting. Messages are written for users.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option is unknown, out of range or at odds with another.
    #[error("{0}")]
    Option(String),
    /// A column is missing, ambiguous or of a type that cannot be used.
    #[error("{0}")]
    Column(String),
    /// The rows themselves cannot be used.
    #[error("{0}")]
    Data(String),
    /// A model cannot do what was asked of it.
    #[error("{0}")]
    Unsupported(String),
    /// Bytes are not a whole, valid model.
    #[error("cannot read the model: {0}")]
    ModelFile(String),
    /// A checkpoint cannot be read, written or resumed from.
    #[error("{0}")]
    Checkpoint(String),
    /// The memory pool refused a reservation.
    #[error("not enough memory: {purpose} needs {}{}", mebibytes(*.needed), beside_limit(*.limit))]
    OutOfMemory {
        /// What the memory was for.
        purpose: &'static str,
        /// The bytes that it takes.
        needed: usize,
        /// The size of the pool, if it has one.
        limit: Option<usize>,
    },
    /// The carrier of the shard commands failed for good.
    #[error("{0}")]
    Shards(String),
    /// The shards hold the same rows again but have lost their training state. Learners catch
    /// this, replay the model so far, and go on.
    #[error("the shards were reloaded")]
    ShardsReloaded,
    /// The fit was cancelled.
    #[error("cancelled")]
    Cancelled,
    /// An Arrow kernel failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl Error {
    /// The quoted column `name` has `rows` values that are `what`, and `clause` keeps the others.
    pub(crate) fn bad_rows(role: &str, name: &str, what: &str, rows: u64, clause: &str) -> Self {
        let (plural, them) = if rows == 1 { ("", "it") } else { ("s", "them") };
        Self::Data(format!(
            "the {role} {name} is {what} in {rows} row{plural}; drop {them} with WHERE {clause}"
        ))
    }
}

fn mebibytes(bytes: usize) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

fn beside_limit(limit: Option<usize>) -> String {
    limit.map(|limit| format!(", and the memory limit is {}", mebibytes(limit))).unwrap_or_default()
}

/// Returns early with a formatted error of the given kind.
macro_rules! refuse {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::Error::$kind(format!($($message)*)))
    };
}
pub(crate) use refuse;
