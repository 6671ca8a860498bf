//! What can go wrong.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

/// A result with Bowyer's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The largest model file, in any format. S3 takes 5 GiB in one request.
pub(crate) const MAX_MODEL_BYTES: u64 = 4 << 30;

/// A failure. Its message is complete, causes included, and ready to show to a user.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Options, data or a model were refused, or a fit was cancelled or ran out of memory.
    #[error(transparent)]
    Model(#[from] bowyer_core::Error),

    /// A query could not be parsed, planned or run.
    #[error(transparent)]
    DataFusion(#[from] DataFusionError),

    /// Batches could not be read or spooled.
    #[error(transparent)]
    Arrow(#[from] ArrowError),

    /// The store holds no model of this name.
    #[error("model '{name}' does not exist")]
    UnknownModel {
        /// The name that was asked for.
        name: String,
    },

    /// The store already holds a model of this name.
    #[error("model '{name}' already exists. Use CREATE OR REPLACE MODEL to replace it")]
    ModelExists {
        /// The name that is taken.
        name: String,
    },

    /// A model's name could not be a file's name.
    #[error(
        "{name:?} cannot name a model: a name has 1 to 200 bytes, no slash or control character, \
         and no leading dot"
    )]
    ModelName {
        /// The refused name.
        name: String,
    },

    /// A model file or the model store could not be read or written.
    #[error("{}: {cause}", access_problem(.location, .cause))]
    Storage {
        /// The path or URL.
        location: String,
        /// The object store's error.
        cause: Box<object_store::Error>,
    },

    /// A model was trained, but the store failed to take it.
    #[error("{cause}\nThe model is safe in a temporary file. Store it with CREATE MODEL ... FROM '{}'", .copy.display())]
    NotStored {
        /// The store's failure.
        cause: Box<Error>,
        /// The file that holds the model. It is the caller's to delete.
        copy: std::path::PathBuf,
    },

    /// A file does not hold a valid model.
    #[error("cannot load '{location}': {cause}")]
    ModelFile {
        /// The path or URL.
        location: String,
        /// What is wrong with the file.
        cause: bowyer_core::Error,
    },

    /// A model's file is past the limit on size.
    #[error("the model file '{location}' has {bytes} bytes, and the limit is {} GiB", MAX_MODEL_BYTES >> 30)]
    ModelSize {
        /// The path or URL.
        location: String,
        /// Its size.
        bytes: u64,
    },

    /// A cluster is set up wrongly, or its workers failed beyond recovery.
    #[error("{0}")]
    Cluster(String),

    /// A model statement was run in a plain DataFusion session.
    #[error("this session has no model store: call with_bowyer() on it first")]
    NotInstalled,
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        Self::DataFusion(error.into())
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error {
            Error::DataFusion(error) => error,
            Error::UnknownModel { .. } | Error::ModelName { .. } => Self::Plan(error.to_string()),
            other => Self::External(Box::new(other)),
        }
    }
}

pub(crate) fn storage_error(location: &str) -> impl FnOnce(object_store::Error) -> Error {
    move |cause| Error::Storage { location: location.to_owned(), cause: Box::new(cause) }
}

/// Says which location a store's error is about, and whether the credentials were refused.
pub(crate) fn access_problem(location: &str, error: &object_store::Error) -> String {
    use object_store::Error::{PermissionDenied, Unauthenticated};
    // A refused listing is a generic error, with the status only in its text.
    let refused = matches!(error, PermissionDenied { .. } | Unauthenticated { .. })
        || error.to_string().contains("403 Forbidden");
    if refused && location.starts_with("s3") {
        format!(
            "Access to '{location}' was denied. Check the credentials (AWS_ACCESS_KEY_ID, \
             AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN) and their permissions"
        )
    } else {
        format!("Cannot access '{location}'")
    }
}
