//! HTTP, TLS, name resolution and the retry table. Nothing here knows an Azure address.

pub mod fault;
pub mod http;
pub mod limiter;
mod preconnect;
pub mod resolver;
pub mod retry;
pub mod tls;
