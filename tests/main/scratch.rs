//! A temporary folder with a Bowyer session, for tests about files.

use std::path::PathBuf;

use bowyer::BowyerContext;
use datafusion::prelude::{SessionConfig, SessionContext};
use tempfile::TempDir;

use crate::support;

/// In SQL given to its methods, `$dir` stands for the folder.
pub struct Scratch {
    pub ctx: SessionContext,
    folder: TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        Self {
            ctx: SessionContext::new_with_config(Self::config()).with_bowyer(),
            folder: TempDir::new().unwrap(),
        }
    }

    /// Splits even small files between partitions.
    pub fn config() -> SessionConfig {
        SessionConfig::new().with_target_partitions(3).with_repartition_file_min_size(1)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// The names in a subfolder, sorted.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn expand(&self, sql: &str) -> String {
        sql.replace("$dir", self.folder.path().to_str().unwrap())
    }

    /// The rows, sorted, with `|` between their values.
    pub async fn try_rows(&self, sql: &str) -> bowyer::Result<Vec<String>> {
        let rows = support::try_rows(&self.ctx, &self.expand(sql)).await?;
        let mut rows: Vec<_> = rows.iter().map(|cells| cells.join("|")).collect();
        rows.sort();
        Ok(rows)
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// Each column's name and type, in order.
    pub async fn columns(&self, table: &str) -> Vec<String> {
        let frame = self.ctx.ml_sql(&self.expand(&format!("SELECT * FROM {table}"))).await.unwrap();
        frame
            .schema()
            .fields()
            .iter()
            .map(|field| format!("{} {}", field.name(), field.data_type()))
            .collect()
    }

    /// Checks that `sql` fails with all of `expected` in its message, and returns that.
    pub async fn fails(&self, sql: &str, expected: &[&str]) -> String {
        let message = self.try_rows(sql).await.expect_err(sql).to_string();
        for part in expected {
            assert!(message.contains(part), "{part:?} is not in: {message}");
        }
        message
    }
}
