//! Keys with `//` in them, which a slip in joining paths leaves in a bucket.
//!
//! `object_store` cannot name such a key, and one of them fails a whole listing. So between it and the network,
//! the folder without a name is given one.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};

use super::location::{UNNAMED_FOLDER, with_named_folders};

#[derive(Debug)]
pub(super) struct EmptyFolders<T> {
    pub inner: T,
    pub region: String,
    /// Known once the store is built.
    pub credentials: Arc<OnceLock<AwsCredentialProvider>>,
}

impl<T: HttpConnector> HttpConnector for EmptyFolders<T> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let (region, credentials) = (self.region.clone(), Arc::clone(&self.credentials));
        Ok(HttpClient::new(EmptyFolders { inner: self.inner.connect(options)?, region, credentials }))
    }
}

#[async_trait]
impl HttpService for EmptyFolders<HttpClient> {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let url = request.uri().to_string();
        if url.contains(UNNAMED_FOLDER) {
            *request.uri_mut() = url.replace(UNNAMED_FOLDER, "").parse().map_err(final_error)?;
            // The signature covers the URL.
            if let (Some(_), Some(source)) =
                (request.headers_mut().remove("authorization"), self.credentials.get())
            {
                let credential = source.get_credential().await.map_err(final_error)?;
                AwsAuthorizer::new(&credential, "s3", &self.region).authorize(&mut request, None);
            }
        }
        let is_listing = request.uri().query().is_some_and(|query| query.contains("list-type=2"));
        let response = self.inner.execute(request).await?;
        if !is_listing {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let listing = String::from_utf8_lossy(&body.bytes().await.map_err(final_error)?).into_owned();
        Ok(HttpResponse::from_parts(head, name_all(&name_all(&listing, "<Key>"), "<Prefix>").into()))
    }
}

/// Names the folders in the text of each element that opens with `tag`.
fn name_all(xml: &str, tag: &str) -> String {
    let pieces = xml.split(tag).enumerate().map(|(i, piece)| match piece.split_once('<') {
        Some((key, rest)) if i > 0 => format!("{}<{rest}", with_named_folders(key)),
        _ => piece.to_owned(),
    });
    Vec::from_iter(pieces).join(tag)
}

/// One that is not retried.
fn final_error(cause: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, cause)
}
