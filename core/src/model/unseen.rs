//! Telling a model's user that it does not know many of the values it is given.

use super::Model;
use crate::encode::Unseen;

impl Model {
    /// The same model, which from now on counts the categories that it does not know. Its clones
    /// share the counts.
    pub fn counting_unseen(self) -> Self {
        Self { unseen: Some(Default::default()), ..self }
    }

    /// A hint for each column that had many unseen values since the last call, if the model
    /// [counts them](Self::counting_unseen).
    pub fn take_unseen_hints(&self) -> Vec<String> {
        self.unseen().map(|unseen| unseen.take().hints(&self.contents().encoder)).unwrap_or_default()
    }

    pub(super) fn unseen(&self) -> Option<&Unseen> {
        self.unseen.as_deref()
    }
}
