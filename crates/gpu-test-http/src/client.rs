//! Builds the HTTP client, with its trusted roots and its time limits.

use std::sync::Arc;
use std::time::Duration;

use reqwest::redirect::Policy;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const USER_AGENT: &str = concat!("gpu-test/", env!("CARGO_PKG_VERSION"));

/// Why a client could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The variable, `SSL_CERT_FILE` or `SSL_CERT_DIR`, is set but leads to no certificate.
    #[error("{0} is set, but no certificate can be read from there")]
    NoCertificates(&'static str),
    /// The HTTP or the TLS library refused its settings.
    #[error("cannot set up the HTTP client")]
    Setup(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// Builds a client that limits each request to `deadline`, from connecting to the last byte of the
/// reply.
pub fn client(deadline: Duration) -> Result<reqwest::Client, Error> {
    builder(deadline)?.build().map_err(|error| Error::Setup(error.into()))
}

/// Like [`client`], but uses no proxy and follows no redirect. For a server inside a company's
/// network.
#[doc(hidden)]
pub fn direct_client(deadline: Duration) -> Result<reqwest::Client, Error> {
    let builder = builder(deadline)?.no_proxy().redirect(Policy::none());
    builder.build().map_err(|error| Error::Setup(error.into()))
}

fn builder(deadline: Duration) -> Result<reqwest::ClientBuilder, Error> {
    // Pass the provider explicitly: a library must not install the process-wide default.
    #[allow(deprecated, reason = "the other provider is far larger, and harder to cross-compile")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Setup(error.into()))?
        .with_root_certificates(roots()?)
        .with_no_client_auth();
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(USER_AGENT)
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(deadline))
}

fn roots() -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        // A user who named their own roots must not silently get the built-in ones.
        let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if let Some(variable) = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().find(is_set) {
            return Err(Error::NoCertificates(variable));
        }
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    // GitHub's own actions get a company's roots in this way. Like node, go on if the file is not there:
    // a container may inherit the variable without it.
    if let Some(file) = std::env::var_os("NODE_EXTRA_CA_CERTS")
        && let Ok(extra) = CertificateDer::pem_file_iter(file)
    {
        roots.add_parsable_certificates(extra.map_while(Result::ok));
    }
    Ok(roots)
}
