//! Training and queries on worker processes.
//!
//! Each machine runs a [`Worker`]. A session that is given a [`Cluster`] is their coordinator: it plans
//! queries and grows trees, while the workers scan, quantize and keep the rows. The model is the same, bit
//! for bit, on any number of workers, and when some of them fail.
//!
//! ```
//! use bowyer::cluster::{Access, Cluster, Worker};
//! use bowyer::prelude::*;
//!
//! # #[tokio::main]
//! # async fn main() -> bowyer::Result<()> {
//! let access = Access::new("a long shared secret")?;
//! let worker = Worker::new(&SessionContext::new(), access.clone()).listen("127.0.0.1:0")?;
//!
//! let cluster = Cluster::new([worker.url()], access)?;
//! let ctx = SessionContext::new().with_bowyer_config(Config::new().cluster(cluster))?;
//! ctx.ml_sql(
//!     "CREATE MODEL price OPTIONS (label = 'price', n_estimators = 2) AS
//!      SELECT carat, price FROM 'testdata/diamonds.parquet'",
//! )
//! .await?;
//! # Ok(())
//! # }
//! ```

// datafusion-distributed ships, streams and cancels the stages of this plan:
//
//   the learner                 `dataset` sends orders down a feed to each shard, through `gang`
//     Sum, in a tree            merges up to eight answers into one
//       Shard, on each worker   holds the quantized rows
//         Scatter               sends each row to the shard that its hash names
//           the user's query    which `stages` spreads over workers as far as `safety` allows

mod access;
mod codec;
mod dataset;
mod gang;
mod large_lists;
mod links;
mod messages;
mod queries;
mod roster;
mod safety;
mod scans;
mod scatter;
mod shard;
mod stages;
mod step;
mod worker;

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex};

use datafusion::physical_plan::ExecutionPlan;

pub use access::Access;
pub(crate) use dataset::RemoteDataset;
pub(crate) use queries::{evaluate, install};
pub use worker::{RunningWorker, Worker};

use crate::Result;
use crate::threads::lock;
use roster::Roster;

type Plan = Arc<dyn ExecutionPlan>;

/// The workers that a session uses: see [`Config::cluster`](crate::Config::cluster).
///
/// Clones share their connections. Any number of sessions and jobs may use the same workers at once.
#[derive(Clone, Debug)]
pub struct Cluster {
    roster: Arc<Roster>,
    bytes_per_task: NonZeroU64,
    traffic: Arc<Mutex<Traffic>>,
}

/// What a coordinator has exchanged with the shards of its fits, not counting protocol overhead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// How often it sent to all shards and awaited their answers.
    pub round_trips: u64,
    /// To all shards together.
    pub bytes_sent: u64,
    /// From the top of the tree that sums the answers.
    pub bytes_received: u64,
}

impl Cluster {
    /// The workers at these `http://` or `https://` URLs. None is contacted until a statement needs it.
    pub fn new(urls: impl IntoIterator<Item = impl AsRef<str>>, access: Access) -> Result<Self> {
        let roster = Arc::new(Roster::new(urls, access)?);
        Ok(Self {
            roster,
            bytes_per_task: const { NonZeroU64::new(4 << 20).unwrap() },
            traffic: Arc::default(),
        })
    }

    /// A scan gets one worker for each so many bytes of its files: by default, 4 MiB.
    #[must_use]
    pub fn bytes_per_task(mut self, bytes: NonZeroU64) -> Self {
        self.bytes_per_task = bytes;
        self
    }

    /// The totals of all fits so far.
    pub fn traffic(&self) -> Traffic {
        *lock(&self.traffic)
    }
}
