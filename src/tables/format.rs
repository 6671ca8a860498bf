//! File formats, and which of a folder's files belong to its table.

use datafusion::common::plan_err;
use datafusion::error::Result;

use super::listing::File;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Parquet,
    Csv,
    Json,
    Arrow,
    Libsvm,
}

impl Format {
    /// The word after `STORED AS`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "PARQUET",
            Self::Csv => "CSV",
            Self::Json => "JSON",
            Self::Arrow => "ARROW",
            Self::Libsvm => "LIBSVM",
        }
    }

    pub fn of_path(path: &str) -> Option<Self> {
        match extensions(path).0?.as_str() {
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            "csv" | "tsv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "arrow" | "feather" => Some(Self::Arrow),
            "libsvm" | "svm" => Some(Self::Libsvm),
            _ => None,
        }
    }

    /// The one format that the files' extensions name.
    pub fn of_files(location: &str, files: &[File]) -> Result<Self> {
        let mut known =
            files.iter().filter_map(|file| Some((Self::of_path(file.meta.location.as_ref())?, file)));
        let Some((format, first)) = known.next() else {
            return plan_err!(
                "The format of '{location}' does not show in a file extension. Name it:\n  \
                 CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION {}; -- or CSV, JSON, ARROW, LIBSVM",
                literal(location)
            );
        };
        match known.find(|(other, _)| *other != format) {
            None => Ok(format),
            Some((_, other)) => plan_err!(
                "'{location}' holds files of several formats, such as '{}' and '{}'. \
                 Choose some with a glob, such as '**/*.{}' in that folder",
                first.name,
                other.name,
                format.name().to_lowercase()
            ),
        }
    }

    /// Leaves out what lies beside the data, such as a `README.md`. Hive gives its files no extension.
    /// A file that may be either is an error.
    pub fn keep_own(self, files: &mut Vec<File>) -> Result<()> {
        let format = |file: &File| Self::of_path(file.meta.location.as_ref());
        let Some(own) = files.iter().find(|file| format(file) == Some(self)).cloned() else { return Ok(()) };
        files.retain(|file| format(file).map_or_else(|| !self.is_beside_data(file), |other| other == self));
        match files
            .iter()
            .find(|file| format(file).is_none() && extensions(file.meta.location.as_ref()).0.is_some())
        {
            None => Ok(()),
            Some(other) => plan_err!(
                "'{}' may or may not hold rows of the same table as '{}'. \
                 Rename it, or choose the files with a glob, such as '**/*.{}' in that folder",
                other.name,
                own.name,
                self.name().to_lowercase()
            ),
        }
    }

    fn is_beside_data(self, file: &File) -> bool {
        let name = file.meta.location.filename().unwrap_or_default().to_lowercase();
        let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
        let is_binary = matches!(self, Self::Parquet | Self::Arrow);
        NOTE_NAMES.contains(&stem) || NOT_DATA.contains(&extension) || is_binary && extension == "txt"
    }
}

const NOTE_NAMES: [&str; 7] = ["readme", "license", "licence", "notice", "notes", "manifest", "changelog"];

/// The extensions of documents, pictures, programs, settings, checksums and models.
const NOT_DATA: [&str; 26] = [
    "md", "rst", "html", "pdf", "docx", "png", "jpg", "svg", "py", "ipynb", "r", "sql", "sh", "yaml", "yml",
    "toml", "ini", "dvc", "log", "crc", "md5", "sha256", "lock", "query", "group", "bowyer",
];

/// The compression that a file's extension names, as the value of DataFusion's `compression` option.
pub(super) fn compression(file: &File) -> Option<&'static str> {
    extensions(file.meta.location.as_ref()).1
}

/// `a.CSV.gz` has the extension `csv` and the compression `gzip`.
pub(super) fn extensions(path: &str) -> (Option<String>, Option<&'static str>) {
    let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
    let (name, compression) = match name.rsplit_once('.') {
        Some((name, "gz" | "gzip")) => (name, Some("gzip")),
        Some((name, "bz2")) => (name, Some("bzip2")),
        Some((name, "xz")) => (name, Some("xz")),
        Some((name, "zst" | "zstd")) => (name, Some("zstd")),
        // The codec of the pages within.
        Some((name, "snappy" | "lz4" | "br" | "brotli")) if name.ends_with(".parquet") => (name, None),
        _ => (&*name, None),
    };
    (name.rsplit_once('.').map(|(_, extension)| extension.to_owned()), compression)
}

/// `text` as an SQL string, for the statements that error messages suggest.
pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
