//! Connections to workers, and errors that name them.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    MaybeEncoded, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, Request};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tower::ServiceExt;
use url::Url;

use super::access::name;
use super::{Access, codec};
use crate::threads::{background, lock};

/// What a sender may run ahead of the reader of one stream.
pub(super) const STREAM_WINDOW: u32 = 1 << 20;

/// So large that streams whose readers wait never hold up the others on their connection.
pub(super) const CONNECTION_WINDOW: u32 = 1 << 30;

/// One connection to each worker, which is opened on first use and again after it breaks.
#[derive(Clone, Debug)]
pub(super) struct Links {
    pub access: Access,
    channels: Arc<Mutex<HashMap<Url, Channel>>>,
    /// The workers whose connections have broken since they last said who they are.
    broken: Arc<Mutex<HashSet<Url>>>,
}

impl Links {
    pub fn new(access: Access) -> Self {
        Self { access, channels: Arc::default(), broken: Arc::default() }
    }

    pub fn is_broken(&self, url: &Url) -> bool {
        lock(&self.broken).contains(url)
    }

    pub fn mark_lost(&self, url: &Url, cause: impl std::fmt::Display) -> DataFusionError {
        lock(&self.broken).insert(url.clone());
        lost(format!("worker {} does not answer: {cause}", name(url)))
    }

    fn channel(&self, url: &Url) -> Result<Channel> {
        let mut channels = lock(&self.channels);
        if let Some(channel) = channels.get(url) {
            return Ok(channel.clone());
        }
        self.access.check_privacy(url)?;
        let endpoint = self
            .endpoint(url)
            .map_err(|error| exec_datafusion_err!("worker {}: {}", name(url), root_cause(&error)))?;
        // There no query's work can delay the pings, which would make a live peer seem lost.
        let _runtime = background().enter();
        Ok(channels.entry(url.clone()).or_insert(endpoint.connect_lazy()).clone())
    }

    fn endpoint(&self, url: &Url) -> Result<Endpoint, tonic::transport::Error> {
        let endpoint = Endpoint::from_shared(url.to_string())?
            .connect_timeout(self.access.timeout)
            .http2_keep_alive_interval(self.access.ping_interval())
            .keep_alive_timeout(self.access.timeout)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(STREAM_WINDOW / 4);
        if url.scheme() == "https" { endpoint.tls_config(self.access.client_tls()) } else { Ok(endpoint) }
    }

    /// Names the worker in its errors, unless they are about another worker that it depends on.
    fn blame(&self, url: &Url) -> impl Fn(DataFusionError) -> DataFusionError + use<> {
        let (links, url) = (self.clone(), url.clone());
        move |error| {
            let status = match error.find_root() {
                DataFusionError::External(cause) => cause.downcast_ref::<Status>(),
                _ => None,
            };
            match status {
                Some(status) if status.code() == Code::Unauthenticated => exec_datafusion_err!(
                    "worker {} refused the token: BOWYER_TOKEN must be the same everywhere",
                    name(&url)
                ),
                Some(status) => links.mark_lost(&url, root_cause(status)),
                None if is_loss(&error) || error.find_root().message().starts_with("worker http") => error,
                None => exec_datafusion_err!("worker {}: {}", name(&url), message(&error)),
            }
        }
    }
}

/// A failure that other workers can make up for. The kind of error survives being sent between workers.
pub(super) fn lost(message: String) -> DataFusionError {
    io::Error::new(ErrorKind::ConnectionAborted, message).into()
}

pub(super) fn is_loss(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::IoError(cause) if cause.kind() == ErrorKind::ConnectionAborted)
}

/// An error's text, without the names of its wrappers.
pub(super) fn message(error: &DataFusionError) -> String {
    match error {
        DataFusionError::Shared(cause) => message(cause),
        DataFusionError::Context(context, cause) => format!("{context}: {}", message(cause)),
        other => other.find_root().message().into_owned(),
    }
}

pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    root.downcast_ref::<Status>().map_or_else(|| root.to_string(), |status| status.message().into())
}

#[async_trait]
impl ChannelResolver for Links {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let access = self.access.clone();
        let signed = self.channel(url)?.map_request(move |mut request: Request<Body>| {
            access.sign(request.headers_mut());
            request
        });
        let inner = create_worker_client(BoxCloneSyncChannel::new(signed));
        Ok(Box::new(Link { inner, links: self.clone(), url: url.clone() }))
    }
}

struct Link {
    inner: Box<dyn WorkerChannel>,
    links: Links,
    url: Url,
}

#[async_trait]
impl WorkerChannel for Link {
    async fn coordinator_channel(
        &mut self,
        mut headers: HeaderMap,
        mut request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        task: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        if let MaybeEncoded::Decoded(plan) = &mut request.plan {
            *plan = codec::parcel(Arc::clone(plan))?;
        }
        codec::write_settings(task.session_config().options(), &mut headers)?;
        let blame = self.links.blame(&self.url);
        let replies = self.inner.coordinator_channel(headers, request, messages, metrics, task).await;
        Ok(replies.map_err(&blame)?.map_err(blame).boxed())
    }

    /// Asks for each partition apart. Those of one request share a buffer, and a merge of sorted
    /// partitions would hang once it is full of one while the next row must come from another.
    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        task: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let mut streams = Vec::new();
        for partition in request.target_partition_start..request.target_partition_end {
            let one = ExecuteTaskRequest {
                task_key: request.task_key,
                target_partition_start: partition,
                target_partition_end: partition + 1,
                producer_head: request.producer_head.clone(),
            };
            streams.extend(self.inner.execute_task(headers.clone(), one, metrics.clone(), task).await?);
        }
        Ok(streams.into_iter().map(|rows| rows.map_err(self.links.blame(&self.url)).boxed()).collect())
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        let info = self.inner.get_worker_info(request).await.map_err(self.links.blame(&self.url))?;
        lock(&self.links.broken).remove(&self.url);
        Ok(info)
    }
}
