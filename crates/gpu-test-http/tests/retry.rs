//! Retries, on a clock that only moves when the code under test waits.

#![allow(clippy::unwrap_used)]

use std::time::{Duration, SystemTime};

use gpu_test_http::{Retries, Setback, client};
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use tokio::time::Instant;

/// When each attempt was made, in seconds, against a server that always gives the same reply.
async fn attempts(status: u16, retry_after: Option<&str>) -> Vec<f64> {
    let headers: HeaderMap =
        retry_after.iter().map(|value| (RETRY_AFTER, value.parse().unwrap())).collect();
    let start = Instant::now();
    let mut times = Vec::new();
    let outcome: Result<(), _> = Retries::default()
        .run(async || {
            times.push(start.elapsed().as_secs_f64());
            Err(Setback::of_reply(status, StatusCode::from_u16(status).unwrap(), &headers))
        })
        .await;
    assert_eq!(outcome, Err(status));
    times
}

#[tokio::test(start_paused = true)]
async fn a_server_error_is_retried_with_growing_waits() {
    let times = attempts(503, None).await;
    let waits: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(waits.len() == 3 && waits[0] < waits[1] && waits[1] < waits[2], "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn attempts_go_on_for_the_least_duration_with_waits_that_stay_short() {
    let mut retries = Retries::default();
    retries.min_duration = Duration::from_mins(1);
    retries.max_total_wait = Duration::MAX;
    let start = Instant::now();
    let mut times = Vec::new();
    let failing = async || {
        times.push(start.elapsed().as_secs_f64());
        Err::<(), _>(Setback::Passing(()))
    };
    assert_eq!(retries.run(failing).await, Err(()));
    assert!((60.0..66.0).contains(times.last().unwrap()), "{times:?}");
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] < 6.0), "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_retried() {
    for status in [400, 401, 403, 404, 422, 501] {
        assert_eq!(attempts(status, None).await.len(), 1, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_up_to_the_limit_on_waiting() {
    assert_eq!(attempts(429, Some("12")).await, [0.0, 12.0, 24.0]);
    assert_eq!(attempts(429, Some("18446744073709551615")).await, [0.0]);
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(1));
    assert_eq!(attempts(503, Some(&in_an_hour)).await, [0.0]);
    assert_eq!(attempts(503, Some("soon")).await.len(), 4);
}

#[tokio::test]
async fn a_server_that_never_answers_meets_the_deadline() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let error = client(Duration::from_millis(50)).unwrap().get(url).send().await.unwrap_err();
    assert!(error.is_timeout(), "{error:?}");
    assert_eq!(Setback::of_transport_error((), &error), Setback::Passing(()));
}
