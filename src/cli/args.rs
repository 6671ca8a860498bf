//! The command's arguments.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, ValueEnum};

/// Train boosted trees and factorization machines from SQL queries, and predict in SQL.
///
/// With neither -c nor -f, it is a shell, or reads a script from a pipe.
#[derive(Debug, Parser)]
#[command(name = "bowyer", version, args_override_self = true, after_help = EXAMPLE)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Args {
    /// Run these statements. Each -c and -f runs in the order given
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,

    /// Run the statements in this file
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,

    /// How to print results
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub format: Format,

    /// Where models are kept
    #[arg(long, value_name = "DIR_OR_URL", default_value = "./models")]
    pub models: String,

    #[command(flatten)]
    pub resources: Resources,

    /// Print no progress or hints
    #[arg(short, long)]
    pub quiet: bool,

    #[cfg(feature = "cluster")]
    #[command(flatten)]
    pub cluster: super::cluster::ClusterArgs,

    #[cfg(feature = "cluster")]
    #[command(subcommand)]
    pub role: Option<super::cluster::Role>,
}

/// What the process may use of its machine.
#[derive(Debug, clap::Args)]
pub struct Resources {
    /// Threads for queries and training [default: one for each core]
    #[arg(long, value_name = "N", value_parser = parse_threads)]
    pub threads: Option<NonZeroUsize>,

    /// Memory for queries and training, such as 512M or 4G [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,
}

const EXAMPLE: &str = "Example:
  bowyer -c \"CREATE MODEL m OPTIONS (label = 'price') AS SELECT * FROM 'sold.parquet'\" \\
         -c \"SELECT *, predict('m') FROM 'unsold.csv'\"";

const MOST_THREADS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Ndjson,
}

/// Where a script comes from.
#[derive(Debug)]
pub enum Input {
    Command(String),
    File(PathBuf),
    Pipe,
}

impl Args {
    /// The arguments, and the scripts that they name in the order given. Exits on a usage error.
    pub fn read() -> (Self, Vec<Input>) {
        let matches = Self::command().get_matches();
        let args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let commands = positions(&matches, "command").zip(args.command.iter().cloned().map(Input::Command));
        let files = positions(&matches, "file").zip(args.file.iter().cloned().map(Input::File));
        let mut inputs: Vec<_> = commands.chain(files).collect();
        inputs.sort_by_key(|(position, _)| *position);
        (args, inputs.into_iter().map(|(_, input)| input).collect())
    }
}

fn positions<'a>(matches: &'a ArgMatches, name: &str) -> impl Iterator<Item = usize> + use<'a> {
    matches.indices_of(name).into_iter().flatten()
}

fn parse_threads(text: &str) -> Result<NonZeroUsize, String> {
    let threads = text.parse().ok().filter(|threads: &NonZeroUsize| threads.get() <= MOST_THREADS);
    threads.ok_or_else(|| format!("expected a number from 1 to {MOST_THREADS}"))
}

pub fn parse_size(text: &str) -> Result<usize, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok().filter(|&bytes| bytes > 0);
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or("expected a size such as 512M or 4G")
}
