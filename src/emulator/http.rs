//! Requests and answers, apart from how they travel.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use serde_json::{Value, json};
use url::Url;

pub struct Request {
    pub method: String,
    pub url: Url,
    /// Names are in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn query(&self, name: &str) -> Option<String> {
        self.url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
    }

    pub fn segments(&self) -> Vec<&str> {
        self.url.path().split('/').filter(|segment| !segment.is_empty()).collect()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn json(status: u16, body: Value) -> Self {
        let headers = vec![("content-type", "application/json; charset=utf-8".into())];
        Self { status, headers, body: body.to_string().into() }
    }

    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new() }
    }

    /// An error as Key Vault and Resource Manager shape it.
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::json(status, json!({"error": {"code": code, "message": message}}))
    }

    pub fn inner_error(status: u16, code: &str, inner: &str, message: &str) -> Self {
        let error = json!({"code": code, "message": message, "innererror": {"code": inner}});
        Self::json(status, json!({"error": error}))
    }

    /// An error as the token endpoints shape it.
    pub fn oauth_error(status: u16, code: &str, description: &str) -> Self {
        Self::json(status, json!({"error": code, "error_description": description}))
    }

    pub fn with(mut self, header: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((header, value.into()));
        self
    }
}

pub enum Outcome {
    Whole(Answer),
    HangUp,
    Endless,
}

/// The times of recent requests, for a sliding limit. Refused requests do not count.
#[derive(Default)]
pub struct Window(VecDeque<Duration>);

impl Window {
    pub fn admits(&mut self, now: Duration, limit: usize, seconds: u64) -> bool {
        while self.0.pop_front_if(|at| now.saturating_sub(*at).as_secs() >= seconds).is_some() {}
        let admitted = self.0.len() < limit;
        self.0.extend(admitted.then_some(now));
        admitted
    }
}
