//! Object stores that are set up when a URL first names them.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreRegistry;
use object_store::ObjectStore;
use url::Url;

use crate::error::access_problem;

/// The store registered for `url`, or else a new one, which is then registered.
pub(super) fn find_or_connect(registry: &dyn ObjectStoreRegistry, url: &Url) -> Result<Arc<dyn ObjectStore>> {
    if let Ok(store) = registry.get_store(url) {
        return Ok(store);
    }
    let store = match url.scheme() {
        "s3" | "s3a" => s3::connect(url)?,
        scheme => {
            return plan_err!(
                "No object store is registered for {scheme}:// URLs. Local paths and s3:// are built in"
            );
        }
    };
    registry.register_store(url, Arc::clone(&store));
    Ok(store)
}

pub(super) fn access_error(location: &str, error: object_store::Error) -> DataFusionError {
    let problem = access_problem(location, &error);
    DataFusionError::from(error).context(problem)
}

#[cfg(feature = "s3")]
mod s3 {
    use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

    use super::*;

    pub fn connect(url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let mut builder = AmazonS3Builder::from_env().with_url(url.as_str());
        if !names_credentials(&builder) {
            return plan_err!(
                "No credentials for {url}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 AWS_SKIP_SIGNATURE=true for a public bucket, or AWS_METADATA_ENDPOINT for an instance's role"
            );
        }
        let endpoint = [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
        if endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) {
            builder = builder.with_allow_http(true);
        }
        Ok(Arc::new(builder.with_http_connector(crate::tables::uploads::PatientUploads).build()?))
    }

    /// Without any of these the client would wait for a metadata service that most machines lack.
    fn names_credentials(builder: &AmazonS3Builder) -> bool {
        let sources = [
            Key::AccessKeyId,
            Key::SecretAccessKey,
            Key::WebIdentityTokenFile,
            Key::ContainerCredentialsRelativeUri,
            Key::ContainerCredentialsFullUri,
            Key::MetadataEndpoint,
        ];
        sources.iter().any(|key| builder.get_config_value(key).is_some())
            || builder.get_config_value(&Key::SkipSignature).is_some_and(|skip| skip != "false")
    }

    #[test]
    fn a_region_alone_is_no_credential() {
        let builder = AmazonS3Builder::new().with_region("eu-west-1");
        assert!(!names_credentials(&builder));
        assert!(names_credentials(&builder.clone().with_access_key_id("key")));
        assert!(names_credentials(&builder.with_skip_signature(true)));
    }
}

#[cfg(not(feature = "s3"))]
mod s3 {
    use super::*;

    pub fn connect(url: &Url) -> Result<Arc<dyn ObjectStore>> {
        plan_err!("{url} needs Bowyer's `s3` cargo feature, or an object store registered for it")
    }
}
