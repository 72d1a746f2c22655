//! A client for a server inside the company's network, which its proxy cannot reach.

use std::sync::Arc;
use std::time::Duration;

use reqwest::redirect::Policy;
use rustls::{ClientConfig, RootCertStore};

use crate::Error;

/// Like [`client`](crate::client), but it uses no proxy and follows no redirect.
pub fn direct_client(deadline: Duration) -> Result<reqwest::Client, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        // This fails if roots were named and cannot be read.
        crate::client(deadline)?;
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    #[allow(deprecated, reason = "the other provider is far larger, and harder to cross-compile")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Setup(error.into()))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("gpu-test/", env!("CARGO_PKG_VERSION")))
        .no_proxy()
        .redirect(Policy::none())
        .timeout(deadline)
        .build()
        .map_err(|error| Error::Setup(error.into()))
}
