//! Name resolution: once for all of a fetch's connections, and without NSS modules.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Name, Resolve, Resolving};
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Long enough for parallel connections, and shorter than the pause before a retry.
const FRESH: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unresolved(String);

type Answer = Result<Vec<SocketAddr>, Unresolved>;

#[derive(Default)]
pub struct Resolver(Arc<Mutex<HashMap<String, (Instant, Answer)>>>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let cache = Arc::clone(&self.0);
        Box::pin(async move {
            let mut cache = cache.lock().await;
            let answer = match cache.get(name.as_str()).filter(|(at, _)| at.elapsed() < FRESH) {
                Some((_, answer)) => answer.clone(),
                None => {
                    let answer =
                        look_up(name.as_str()).await.map_err(|e| Unresolved(e.to_string()));
                    cache.insert(name.as_str().into(), (Instant::now(), answer.clone()));
                    answer
                }
            };
            Ok(Box::new(answer?.into_iter()) as reqwest::dns::Addrs)
        })
    }
}

/// RFC 6761 reserves these names for loopback, but few C libraries know that.
pub fn is_localhost(host: &str) -> bool {
    host == "localhost" || host.ends_with(".localhost")
}

pub async fn look_up(host: &str) -> io::Result<Vec<SocketAddr>> {
    if is_localhost(host) {
        return Ok(vec![(Ipv4Addr::LOCALHOST, 0).into()]);
    }
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_services_only();
    Ok(tokio::net::lookup_host((host, 0)).await?.collect())
}

/// Static glibc would load the modules that `nsswitch.conf` names, such as `resolve`, and
/// crashes when they were built for another version. `files` and `dns` are built in.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code)]
fn use_built_in_services_only() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: both strings are static and end in NUL, and `Once` runs this before any look-up.
    ONCE.call_once(|| unsafe {
        __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
    });
}
