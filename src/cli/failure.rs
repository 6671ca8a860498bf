//! Why a script stopped, and how that is reported.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

#[derive(Debug)]
pub enum Failure {
    Error(String),
    /// Ctrl-C.
    Interrupted,
    /// SIGTERM.
    Terminated,
    /// The reader of the results, such as `head`, has gone.
    OutputClosed,
}

impl Failure {
    pub fn about(subject: impl Display, cause: impl Display) -> Self {
        Self::Error(format!("{subject}: {cause}"))
    }

    /// Prints the failure. The statuses are those that a shell gives for SIGINT, SIGTERM and SIGPIPE.
    pub fn report(self) -> ExitCode {
        let (message, status) = match self {
            Self::Error(message) => (format!("error: {message}\n"), 1),
            Self::Interrupted => ("interrupted\n".into(), 130),
            Self::Terminated => ("terminated\n".into(), super::termination::STATUS),
            Self::OutputClosed => (String::new(), 141),
        };
        _ = io::stderr().write_all(message.as_bytes());
        ExitCode::from(status)
    }
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        Self::Error(describe(&error))
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        Self::Error(error.to_string())
    }
}

impl From<bowyer::Error> for Failure {
    fn from(error: bowyer::Error) -> Self {
        match error {
            bowyer::Error::DataFusion(error) => error.into(),
            other => Self::Error(other.to_string()),
        }
    }
}

/// The message without the names of DataFusion's phases and wrappers.
fn describe(error: &DataFusionError) -> String {
    use DataFusionError::*;
    match error {
        Plan(message) | Execution(message) => message.clone(),
        External(cause) => cause.to_string(),
        SQL(cause, _) => cause.to_string(),
        Shared(cause) => describe(cause),
        Diagnostic(_, cause) => describe(cause),
        // A context of one word names an analyzer rule.
        Context(context, cause) if !context.contains(' ') => describe(cause),
        Context(context, cause) => format!("{context}\ncaused by: {}", describe(cause)),
        other => other.strip_backtrace(),
    }
}
