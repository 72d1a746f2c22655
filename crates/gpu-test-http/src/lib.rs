//! An HTTP client that works on CI machines: behind a proxy, with a company's certificate
//! authority or with none installed, and against a service that fails now and then.
//!
//! `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` are obeyed, in either case.
//! Certificates are checked against `SSL_CERT_FILE` and `SSL_CERT_DIR` if set, else against the
//! system's roots, else against Mozilla's, which are built in.
//!
//! ```
//! use gpu_test_http::{Retries, Setback};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//! let mut replies = [Err(Setback::Passing("reset")), Ok("uploaded")].into_iter();
//! let outcome = Retries::default().run(async || replies.next().unwrap()).await;
//! assert_eq!(outcome, Ok("uploaded"));
//! # });
//! # Ok::<(), std::io::Error>(())
//! ```

mod client;
mod retry;

pub use client::{Error, client, direct_client};
pub use retry::{Retries, Setback};
