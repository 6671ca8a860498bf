//! The server that runs a coordinator's tasks.

use std::net::ToSocketAddrs;

use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{DistributedExt, Worker as Engine, WorkerQueryContext};
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::Request;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tower::ServiceExt;
use url::Url;

use super::Access;
use super::codec::{Codec, read_settings};
use super::links::{CONNECTION_WINDOW, Links, STREAM_WINDOW, root_cause};
use super::roster::VERSION;
use crate::threads::background;
use crate::{BowyerContext, Error, Result};

/// A worker that is yet to [`listen`](Self::listen).
#[must_use]
pub struct Worker {
    session: SessionState,
    access: Access,
    identity: Option<Identity>,
}

/// A worker that serves. Once this is dropped, it takes no more tasks.
#[derive(Debug)]
#[must_use = "the worker stops when this is dropped"]
pub struct RunningWorker {
    url: String,
    _stop: oneshot::Sender<()>,
}

impl Worker {
    /// A worker with the functions, object stores, memory pool and temporary folder of `ctx`.
    ///
    /// It needs no tables or models, and takes its settings from each job's coordinator.
    pub fn new(ctx: &SessionContext, access: Access) -> Self {
        Self {
            session: SessionContext::new_with_state(ctx.state()).with_bowyer().state(),
            access,
            identity: None,
        }
    }

    /// Serves TLS with this certificate chain and private key, both in PEM format.
    pub fn tls(mut self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.identity = Some(Identity::from_pem(certificate, key));
        self
    }

    /// Starts serving on `address`, such as `0.0.0.0:7070`. Port 0 picks a free one.
    ///
    /// Queries run on the current tokio runtime, and training on rayon's global pool.
    pub fn listen(self, address: &str) -> Result<RunningWorker> {
        let failed = |cause: &(dyn std::error::Error + 'static)| {
            Error::Cluster(format!("cannot listen on {address}: {}", root_cause(cause)))
        };
        let queries = Handle::try_current().map_err(|cause| failed(&cause))?;
        let found = address.to_socket_addrs().map_err(|cause| failed(&cause))?.next();
        let socket = found.ok_or_else(|| Error::Cluster(format!("{address} has no address")))?;
        let scheme = if self.identity.is_some() { "https" } else { "http" };
        self.access
            .check_privacy(&Url::parse(&format!("{scheme}://{socket}")).map_err(|cause| failed(&cause))?)?;

        let mut server = Server::builder()
            .http2_keepalive_interval(Some(self.access.ping_interval()))
            .http2_keepalive_timeout(Some(self.access.timeout))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            // A cancelled query resets all of its streams at once.
            .http2_max_pending_accept_reset_streams(Some(1 << 16));
        if let Some(identity) = self.identity {
            let tls = ServerTlsConfig::new().identity(identity).timeout(self.access.timeout);
            server = server.tls_config(tls).map_err(|cause| {
                Error::Cluster(format!("cannot use the TLS certificate and key: {}", root_cause(&cause)))
            })?;
        }
        let (access, engine) = (self.access.clone(), engine(self.session, self.access).into_worker_server());
        let service = tower::service_fn(move |request: Request<Body>| {
            let call = access.admits(request.headers()).then(|| {
                let _runtime = queries.enter();
                SpawnedTask::spawn(engine.clone().oneshot(request))
            });
            async move {
                let Some(call) = call else { return Ok(Status::unauthenticated("wrong token").into_http()) };
                call.await.unwrap_or_else(|cause| Ok(Status::internal(cause.to_string()).into_http()))
            }
        });

        // Connections have a runtime of their own, so that a worker answers pings however busy it is.
        let _runtime = background().enter();
        let incoming = TcpIncoming::bind(socket).map_err(|cause| failed(&cause))?.with_nodelay(Some(true));
        let url = format!("{scheme}://{}", incoming.local_addr().map_err(|cause| failed(&cause))?);
        let (stop, stopped) = oneshot::channel();
        tokio::spawn(server.serve_with_incoming_shutdown(service, incoming, stopped.map(drop)));
        Ok(RunningWorker { url, _stop: stop })
    }
}

impl RunningWorker {
    /// The URL of the address that it listens on.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker").field("access", &self.access).finish_non_exhaustive()
    }
}

fn engine(session: SessionState, access: Access) -> Engine {
    let links = Links::new(access);
    let for_task = move |mut task: WorkerQueryContext| {
        crate::temp_folders::prepare(&session.runtime_env().disk_manager);
        let mut config = task.builder.config().take().unwrap_or_default();
        config.set_distributed_user_codec(Codec);
        config.set_distributed_channel_resolver(links.clone());
        let state = read_settings(&task.headers, config.options_mut()).map(|()| {
            let mut state = session.clone();
            *state.config_mut() = config;
            state
        });
        std::future::ready(state)
    };
    Engine::from_session_builder(for_task).with_version(VERSION)
}
