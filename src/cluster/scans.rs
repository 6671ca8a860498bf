//! File scans: how they are divided among tasks, and what their encoding leaves out.

use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    CsvSource, FileGroup, FileGroupPartitioner, FileScanConfig, FileSource, JsonSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion_distributed::DistributedLeafExec;
use object_store::memory::InMemory;
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::save::is_local;
pub(super) use crate::tables::file_scan;
use crate::tables::libsvm::{LibsvmSource, Repeats};
use crate::tables::{check_scan, is_checked, reader};
use datafusion::execution::runtime_env::RuntimeEnv;

pub(super) fn files(scan: &FileScanConfig) -> impl Iterator<Item = &PartitionedFile> {
    scan.file_groups.iter().flat_map(FileGroup::iter)
}

pub(super) fn bytes(scan: &FileScanConfig) -> u64 {
    files(scan).map(PartitionedFile::effective_size).sum()
}

/// Gives each of `tasks` a share of the scan's files, in as many partitions as the scan has.
pub(super) fn divide(plan: &Plan, scan: &FileScanConfig, tasks: usize) -> Result<Plan> {
    if tasks == 1 || scan.file_groups.is_empty() {
        return Ok(Arc::clone(plan));
    }
    let partitions = scan.file_groups.len();
    let shares: Vec<Vec<FileGroup>> = if scan.output_ordering.is_empty() {
        cut(scan, files(scan).cloned().collect(), tasks * partitions)
            .chunks(partitions)
            .map(Vec::from)
            .collect()
    } else {
        // A stretch of one sorted partition is sorted.
        let pieces = Vec::from_iter(scan.file_groups.iter().map(|group| cut(scan, group.clone(), tasks)));
        (0..tasks).map(|task| pieces.iter().map(|of_group| of_group[task].clone()).collect()).collect()
    };
    let variants = shares.into_iter().map(|share| -> Plan {
        let mut scan = scan.clone();
        scan.file_groups = share;
        DataSourceExec::from_data_source(scan)
    });
    Ok(Arc::new(DistributedLeafExec::try_new(Arc::clone(plan), variants)?))
}

/// Exactly `count` consecutive stretches, which end within files where the format allows that.
fn cut(scan: &FileScanConfig, group: FileGroup, count: usize) -> Vec<FileGroup> {
    let is_divisible = scan.file_source.supports_repartitioning()
        && !scan.file_compression_type.is_compressed()
        && !reads_json_arrays(scan);
    let by_bytes =
        FileGroupPartitioner::new().with_target_partitions(count).with_repartition_file_min_size(0);
    let within_files = is_divisible.then(|| by_bytes.repartition_file_groups(std::slice::from_ref(&group)));
    within_files.flatten().map_or_else(
        || {
            let end = |piece: usize| piece * group.len() / count;
            (0..count)
                .map(|piece| FileGroup::new(group.files()[end(piece)..end(piece + 1)].to_vec()))
                .collect()
        },
        |mut pieces| {
            pieces.resize(count, FileGroup::default());
            pieces
        },
    )
}

/// A JSON source does not tell its mode, but refuses to open a part of an array. Nothing is read.
fn reads_json_arrays(scan: &FileScanConfig) -> bool {
    let Some(source) = reader::<JsonSource>(scan) else { return false };
    let opener = source.with_batch_size(1).create_file_opener(Arc::new(InMemory::new()), scan, 0);
    opener.and_then(|opener| opener.open(PartitionedFile::new("part", 2).with_range(0, 1))).is_err()
}

/// What DataFusion does not encode of a scan that reads one version of each file: their tags, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Versions(Vec<Option<String>>);

impl Versions {
    pub fn of(plan: &Plan) -> Option<Self> {
        let scan = file_scan(plan).filter(|scan| is_checked(scan))?;
        Some(Self(files(scan).map(|file| file.object_meta.e_tag.clone()).collect()))
    }

    pub fn restore(self, plan: &Plan, runtime: &RuntimeEnv) -> Result<Plan> {
        let Some(mut scan) = file_scan(plan).cloned() else { return internal_err!("expected a file scan") };
        // A local file may be a copy of the coordinator's, with a tag of its own.
        if !is_local(&runtime.object_store(&scan.object_store_url)?) {
            let mut tags = self.0.into_iter();
            for group in &mut scan.file_groups {
                (0..group.len()).for_each(|i| group[i].object_meta.e_tag = tags.next().flatten());
            }
        }
        check_scan(scan, runtime)
    }
}

/// The options of a scan of text files that DataFusion does not encode.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TextOptions {
    compression: String,
    syntax: Syntax,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Syntax {
    Csv { terminator: Option<u8> },
    Json { is_array: bool },
    Libsvm(Repeats),
}

impl TextOptions {
    /// Parts a scan of text files into these options and a scan that DataFusion can encode.
    pub fn take(plan: &Plan) -> Result<Option<(Self, Plan)>> {
        let Some(scan) = file_scan(plan) else { return Ok(None) };
        let (syntax, encodable) = if let Some(csv) = reader::<CsvSource>(scan) {
            (Syntax::Csv { terminator: csv.terminator() }, Arc::clone(plan))
        } else if reader::<JsonSource>(scan).is_some() {
            (Syntax::Json { is_array: reads_json_arrays(scan) }, Arc::clone(plan))
        } else if let Some(libsvm) = reader::<LibsvmSource>(scan) {
            // A JSON scan has no options of its own, so it can carry the files and columns of any format.
            (
                Syntax::Libsvm(libsvm.repeats),
                read_with(scan.clone(), JsonSource::new(libsvm.table_schema().clone()))?,
            )
        } else {
            return Ok(None);
        };
        Ok(Some((
            Self { compression: scan.file_compression_type.get_variant().to_string(), syntax },
            encodable,
        )))
    }

    pub fn restore(&self, plan: &Plan) -> Result<Plan> {
        let Some(mut scan) = file_scan(plan).cloned() else { return internal_err!("expected a file scan") };
        scan.file_compression_type = self.compression.parse::<FileCompressionType>()?;
        let schema = scan.file_source.table_schema().clone();
        match self.syntax {
            Syntax::Csv { terminator } => {
                if let Some(csv) = scan.file_source.downcast_ref::<CsvSource>() {
                    scan.file_source = Arc::new(csv.with_terminator(terminator));
                }
                Ok(DataSourceExec::from_data_source(scan))
            }
            Syntax::Json { is_array } => {
                read_with(scan, JsonSource::new(schema).with_newline_delimited(!is_array))
            }
            Syntax::Libsvm(repeats) => read_with(scan, LibsvmSource::new(schema, repeats)),
        }
    }
}

/// A scan of the same files and columns with another reader.
fn read_with(mut scan: FileScanConfig, source: impl FileSource) -> Result<Plan> {
    let projected = scan.file_source.projection().map(|columns| source.try_pushdown_projection(columns));
    let Some(source) = projected.transpose()?.flatten() else {
        return internal_err!("a text scan has no projection");
    };
    scan.file_source = source;
    Ok(DataSourceExec::from_data_source(scan))
}
