//! The token by which a job of GitHub Actions or Azure Pipelines proves to Entra ID which it is.

use std::sync::Arc;

use azure_core::credentials::Secret;
use azure_core::http::{ClientMethodOptions, HttpClient, Method, Request};
use serde::Deserialize;
use url::Url;

use super::LoginTransport;
use super::variables::Variables;
use crate::azure::Network;
use crate::net::fault::{Fault, Kind};

/// azurerm asks for this one in every cloud, so it is what federated credentials have.
const AUDIENCE: &str = "api://AzureADTokenExchange";

#[derive(Debug)]
pub enum Assertion {
    Given(Secret),
    Asked { wire: Arc<dyn HttpClient>, method: Method, url: Url, token: Secret },
}

impl Assertion {
    /// `None` outside a job that may ask for one.
    pub fn find(network: &Network, set: &Variables) -> Result<Option<Self>, String> {
        if let Some(token) = set.value_or_file("ARM_OIDC_TOKEN")? {
            return Ok(Some(Self::Given(token.into())));
        }
        let urls =
            ["ARM_OIDC_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_URL", "SYSTEM_OIDCREQUESTURI"];
        let tokens =
            ["ARM_OIDC_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN", "SYSTEM_ACCESSTOKEN"];
        let Some((url, token)) = set.any(&urls).zip(set.any(&tokens)) else { return Ok(None) };
        let url = url.parse().ok().filter(|url: &Url| url.scheme() == "https");
        let mut url = url.ok_or("the URL for the job's token is not an https URL")?;
        let connection = set.any(&[
            "ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID",
            "ARM_OIDC_AZURE_SERVICE_CONNECTION_ID",
            "AZURESUBSCRIPTION_SERVICE_CONNECTION_ID",
        ]);
        let (method, parameters) = match &connection {
            Some(id) => (Method::Post, vec![("api-version", "7.1"), ("serviceConnectionId", id)]),
            None => (Method::Get, vec![("audience", AUDIENCE)]),
        };
        for (name, value) in parameters {
            if url.query_pairs().all(|(given, _)| given != name) {
                url.query_pairs_mut().append_pair(name, value);
            }
        }
        let wire = Arc::new(LoginTransport(network.wire(&url, 0)));
        Ok(Some(Self::Asked { wire, method, url, token: token.into() }))
    }
}

#[async_trait::async_trait]
impl azure_identity::ClientAssertion for Assertion {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        #[derive(Deserialize)]
        struct Answer {
            #[serde(alias = "oidcToken")]
            value: String,
        }
        let (wire, request) = match self {
            Self::Given(token) => return Ok(token.secret().into()),
            Self::Asked { wire, method, url, token } => {
                let mut request = Request::new(url.clone(), *method);
                request.insert_header("authorization", format!("Bearer {}", token.secret()));
                request.insert_header("accept", "application/json");
                request.insert_header("content-length", "0");
                // Or Azure Pipelines answers a bad token with its sign-in page.
                request.insert_header("x-tfs-fedauthredirect", "Suppress");
                (wire, request)
            }
        };
        let answer = wire.execute_request(&request).await?.try_into_raw_response().await?;
        let refusal = format!("the pipeline gave no token for the job ({})", answer.status());
        let token = answer.body().json::<Answer>().map_err(|_| Fault::new(Kind::Login, refusal))?;
        Ok(token.value)
    }
}
