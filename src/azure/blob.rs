//! Reading a blob by its signed URL. The URL is a secret and all that is needed, so it is never
//! shown, and no token goes with it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use azure_core::http::headers::HeaderName;
use azure_core::http::{HttpClient, Method, RawResponse, Request};
use url::Url;

use super::budget::Budget;
use super::error::Target;
use super::{Error, Network};
use crate::net::fault::{Fault, Kind};
use crate::net::http::exchange;
use crate::net::retry::Call;

pub struct Blobs(Arc<dyn HttpClient>);

/// Some of a blob's bytes, and how many it has in all.
#[derive(Default)]
pub struct Slice {
    pub bytes: Vec<u8>,
    pub total: usize,
}

impl Blobs {
    /// They are reached in the same way as `resource_manager`.
    pub fn new(network: &Network, resource_manager: &Url) -> Self {
        Self(network.wire(resource_manager, 0))
    }

    /// A blob that does not exist yet is empty.
    pub async fn read(
        &self,
        url: &Url,
        range: Range<usize>,
        budget: &Budget,
    ) -> Result<Slice, Error> {
        let mut request = Request::new(url.clone(), Method::Get);
        request.insert_header("range", format!("bytes={}-{}", range.start, range.end - 1));
        let mut tries = budget.tries(Call::Probe, Target::Storage);
        loop {
            let timeout = tries.within_deadline(Duration::from_secs(30));
            let answer = exchange(&*self.0, &request, timeout, range.len().max(4096)).await;
            match answer.and_then(slice) {
                Ok(slice) => return Ok(slice),
                Err(fault) => tries.after(fault).await?,
            }
        }
    }
}

/// The body of a refusal quotes the signature, so only its code is shown.
fn slice(answer: RawResponse) -> Result<Slice, Fault> {
    let header = |name| answer.headers().get_optional_str(&HeaderName::from_static(name));
    let total = header("content-range").and_then(|range| range.rsplit('/').next()?.parse().ok());
    let (status, code) =
        (u16::from(answer.status()), header("x-ms-error-code").unwrap_or_default());
    let kind = match (status, total) {
        (200, _) | (206, Some(_)) => {
            let bytes = answer.body().to_vec();
            return Ok(Slice { total: total.unwrap_or(bytes.len()), bytes });
        }
        (404 | 416, _) if !code.is_empty() => return Ok(Slice::default()),
        (403, _) => Kind::Forbidden,
        (408 | 429 | 500.., _) => Kind::Unavailable,
        _ => Kind::Rejected,
    };
    Err(Fault::new(kind, format!("{status} {}", &code[..code.floor_char_boundary(64)])))
}
