//! An HTTP client that gives an upload the time that its size needs.
//!
//! `object_store` has one limit for a request with its body, so a large file on a slow line would
//! fail however often it were sent.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::{ClientConfigKey, ClientOptions};

/// The slowest upload that is waited for at first.
const BYTES_PER_SECOND: f64 = 32.0 * 1024.0;
/// How often timeouts in a row double the limit.
const MAX_DOUBLINGS: u32 = 3;

#[derive(Debug)]
pub(super) struct PatientUploads;

impl HttpConnector for PatientUploads {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let usual = ReqwestConnector::default().connect(options)?;
        let timeout = options.get_config_value(&ClientConfigKey::Timeout);
        let Some(timeout) = timeout.and_then(|text| humantime::parse_duration(&text).ok()) else {
            return Ok(usual);
        };
        let options = options.clone().with_timeout_disabled();
        Ok(HttpClient::new(Service {
            usual,
            timeout,
            options,
            unlimited: OnceLock::new(),
            timeouts: AtomicU32::new(0),
        }))
    }
}

#[derive(Debug)]
struct Service {
    usual: HttpClient,
    timeout: Duration,
    /// Those of `unlimited`, which the first upload makes.
    options: ClientOptions,
    unlimited: OnceLock<HttpClient>,
    /// Since the last upload that was answered.
    timeouts: AtomicU32,
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // The body's own `is_empty` answers the opposite for a file's bytes.
        let bytes = request.body().content_length();
        if request.method() != "PUT" || bytes == 0 {
            return self.usual.execute(request).await;
        }
        let connect =
            || ReqwestConnector::default().connect(&self.options).unwrap_or_else(|_| self.usual.clone());
        let sending = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        let patience = 1 << self.timeouts.load(Relaxed).min(MAX_DOUBLINGS);
        let exchange = async {
            let (head, body) = self.unlimited.get_or_init(connect).execute(request).await?.into_parts();
            Ok(HttpResponse::from_parts(head, body.bytes().await?.into()))
        };
        match tokio::time::timeout(self.timeout.saturating_add(sending).saturating_mul(patience), exchange)
            .await
        {
            Ok(answer) => answer.inspect(|_| self.timeouts.store(0, Relaxed)),
            Err(elapsed) => {
                self.timeouts.fetch_add(1, Relaxed);
                Err(HttpError::new(HttpErrorKind::Timeout, elapsed))
            }
        }
    }
}
