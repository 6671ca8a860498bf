//! Batches in compressed temporary files, written and read by many threads at once.

use std::fs::File;
use std::io::BufWriter;
use std::sync::{Arc, Mutex, MutexGuard};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::common::exec_datafusion_err;
use datafusion::execution::{DiskManager, SpillFile, SpillWriter};
use rayon::prelude::*;

use crate::threads::lock;
use crate::{Result, temp_folders};

/// The size of the first files. A file is the unit of parallel reading and of deletion.
const FILE_BYTES: u64 = 16 << 20;

pub(super) struct Spool {
    schema: SchemaRef,
    disk: Arc<DiskManager>,
    files: Mutex<Files>,
}

#[derive(Default)]
struct Files {
    /// Those that no thread is writing to just now.
    open: Vec<OpenFile>,
    full: Vec<Arc<dyn SpillFile>>,
}

struct OpenFile {
    /// Dropped first: bytes that it flushed after the file had gone would count as used disk for good.
    writer: StreamWriter<BufWriter<Box<dyn SpillWriter>>>,
    file: Arc<dyn SpillFile>,
}

impl Spool {
    pub fn new(schema: SchemaRef, disk: Arc<DiskManager>) -> Self {
        Self { schema, disk, files: Mutex::default() }
    }

    pub fn write(&self, batch: &RecordBatch) -> Result<()> {
        let idle = self.files().open.pop();
        let mut open = idle.map_or_else(|| self.create_file(), Ok)?;
        open.writer.write(&compact(batch)?)?;

        // Later files are larger, because each one holds a file descriptor.
        let full_size = FILE_BYTES * (1 + self.files().full.len() as u64 / 4);
        if open.file.size().is_some_and(|size| size >= full_size) {
            let file = open.finish()?;
            self.files().full.push(file);
        } else {
            self.files().open.push(open);
        }
        Ok(())
    }

    /// Hands every batch to `add` on rayon, and deletes each file once it is read.
    pub fn consume(&self, add: impl Fn(RecordBatch) -> Result<()> + Sync) -> Result<()> {
        let Files { open, mut full } = std::mem::take(&mut *self.files());
        for file in open {
            full.push(file.finish()?);
        }
        full.into_par_iter().with_max_len(1).try_for_each(|file| {
            let path =
                file.path().ok_or_else(|| exec_datafusion_err!("training can only spool to local files"))?;
            let file = File::open(path).map_err(ArrowError::from)?;
            StreamReader::try_new_buffered(file, None)?.try_for_each(|batch| add(batch?))
        })
    }

    fn create_file(&self) -> Result<OpenFile> {
        temp_folders::prepare(&self.disk);
        let file = self.disk.create_tmp_file("spooling training input")?;
        let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
        let writer =
            StreamWriter::try_new_with_options(BufWriter::new(file.open_writer()?), &self.schema, options)?;
        Ok(OpenFile { file, writer })
    }

    fn files(&self) -> MutexGuard<'_, Files> {
        lock(&self.files)
    }
}

impl std::fmt::Debug for Spool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Spool").finish_non_exhaustive()
    }
}

impl OpenFile {
    fn finish(self) -> Result<Arc<dyn SpillFile>> {
        let mut output =
            self.writer.into_inner()?.into_inner().map_err(|error| ArrowError::from(error.into_error()))?;
        output.finish()?;
        Ok(self.file)
    }
}

/// A slice of a view array shares the whole array's text, all of which would be written with each slice.
pub(crate) fn compact(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let compact_column = |column: &ArrayRef| -> ArrayRef {
        match column.data_type() {
            DataType::Utf8View => Arc::new(column.as_string_view().gc()),
            DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
            _ => Arc::clone(column),
        }
    };
    RecordBatch::try_new(batch.schema(), batch.columns().iter().map(compact_column).collect())
}
