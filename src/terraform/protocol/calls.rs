//! Each gRPC call, from its request to its response.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::body::Incoming;
use prost::Message;
use tokio::sync::{Notify, watch};
use tonic::server::Grpc;
use zeroize::Zeroizing;

use super::messages::*;
use super::{Provider, Value, Warnings};
use crate::text::printable;
use crate::{Exit, Failure};

/// Terraform's own limit, so that a large payload is refused for what it is.
const MAX_MESSAGE: usize = 256 << 20;
const ERROR: i32 = 1;
const WARNING: i32 = 2;

type Request = hyper::Request<Incoming>;
type Response = hyper::Response<tonic::body::Body>;

pub struct Server<P> {
    provider: P,
    interrupted: watch::Sender<bool>,
    pub ended: Notify,
}

async fn unary<Q, A, F>(request: Request, handle: impl Fn(Q) -> F) -> Response
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    F: Future<Output = A>,
{
    let service = tower::service_fn(|request: tonic::Request<Q>| {
        let answer = handle(request.into_inner());
        async { Ok(tonic::Response::new(answer.await)) }
    });
    let codec = tonic_prost::ProstCodec::default();
    Grpc::new(codec).max_decoding_message_size(MAX_MESSAGE).unary(service, request).await
}

fn unreadable() -> Failure {
    Failure::new(
        Exit::BadData,
        "Terraform sent a value that cannot be read",
        "upgrade the provider",
    )
}

fn from_json(json: &[u8]) -> Result<Value, Failure> {
    serde_json::from_slice(json).map_err(|_| unreadable())
}

fn read(value: Option<DynamicValue>) -> Result<Value, Failure> {
    let DynamicValue { msgpack, json } = value.unwrap_or_default();
    let (msgpack, json) = (Zeroizing::new(msgpack), Zeroizing::new(json));
    if msgpack.is_empty() {
        from_json(&json)
    } else {
        Value::from_msgpack(&msgpack).ok_or_else(unreadable)
    }
}

impl<P: Provider> Server<P> {
    pub fn new(provider: P) -> Self {
        Self { provider, interrupted: watch::Sender::new(false), ended: Notify::new() }
    }

    pub async fn answer(self: Arc<Self>, request: Request) -> Result<Response, Infallible> {
        let (this, path) = (&*self, request.uri().path().to_owned());
        Ok(match path.strip_prefix("/tfplugin6.Provider/").unwrap_or(&path) {
            "GetProviderSchema" => unary(request, |()| async { Self::schemas() }).await,
            "ValidateProviderConfig" | "GetFunctions" => unary(request, |()| async {}).await,
            "ConfigureProvider" => unary(request, |asked| this.configure(asked)).await,
            "ValidateResourceConfig" => unary(request, |asked| this.validate(asked)).await,
            "UpgradeResourceState" => unary(request, |asked| this.upgrade(asked)).await,
            "MoveResourceState" => unary(request, |asked| this.adopt(asked)).await,
            "ImportResourceState" => unary(request, |()| async { Self::refuse_import() }).await,
            "ReadResource" => unary(request, |asked| this.refresh(asked)).await,
            "PlanResourceChange" => unary(request, |asked| this.plan(asked)).await,
            "ApplyResourceChange" => unary(request, |asked| this.apply(asked)).await,
            "StopProvider" => {
                unary(request, |()| async { _ = this.interrupted.send_replace(true) }).await
            }
            "/plugin.GRPCController/Shutdown" => {
                unary(request, |()| async { this.ended.notify_one() }).await
            }
            _ => tonic::Status::unimplemented("").into_http(),
        })
    }

    /// None names its attribute, since Terraform would quote that line of the configuration.
    fn diagnostics(warnings: Warnings, failure: Option<Failure>) -> Vec<Diagnostic> {
        let lines = |text: &str| text.lines().map(printable).collect::<Vec<_>>().join("\n");
        let warnings = warnings.into_iter().map(|(summary, detail)| Diagnostic {
            severity: WARNING,
            summary: summary.into(),
            detail: lines(&detail),
        });
        let error = failure.map(|Failure { message, hint, .. }| Diagnostic {
            severity: ERROR,
            summary: printable(&message),
            detail: printable(&P::reword(&hint.unwrap_or_default())),
        });
        warnings.chain(error).collect()
    }

    /// A state has just the schema's attributes, and never a write-only one's value.
    fn write(state: &Value) -> Option<DynamicValue> {
        let [_, attributes] = P::schemas();
        let whole = attributes.into_iter().map(|Attribute { name, write_only, .. }| {
            let value = if write_only { Value::Null } else { state[&name].clone() };
            (name, value)
        });
        let whole = if state.is_null() { Value::Null } else { Value::Map(whole.collect()) };
        Some(DynamicValue { msgpack: whole.to_msgpack(), json: Vec::new() })
    }

    fn reply(
        outcome: Result<Value, Failure>,
        warnings: Warnings,
    ) -> (Option<DynamicValue>, Vec<Diagnostic>) {
        (outcome.as_ref().ok().and_then(Self::write), Self::diagnostics(warnings, outcome.err()))
    }

    async fn interruptible(
        &self,
        work: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let mut interrupted = self.interrupted.subscribe();
        tokio::select! {
            outcome = work => outcome,
            _ = interrupted.wait_for(|is| *is) => Err(Failure::new(Exit::TryAgain, "interrupted", "run it again")),
        }
    }

    fn schemas() -> Schemas {
        let ([provider, resource], (name, version)) = (P::schemas(), P::RESOURCE);
        let schema = |version, attributes| Schema { version, block: Some(Block { attributes }) };
        Schemas {
            provider: Some(schema(0, provider)),
            resource_schemas: [(name.into(), schema(version, resource))].into(),
            server_capabilities: Some(ServerCapabilities {
                get_provider_schema_optional: true,
                move_resource_state: true,
            }),
        }
    }

    async fn configure(&self, asked: Configure) -> Checked {
        let outcome = read(asked.config).and_then(|config| self.provider.configure(&config));
        Checked { diagnostics: Self::diagnostics(Vec::new(), outcome.err()) }
    }

    async fn validate(&self, asked: Validate) -> Checked {
        let outcome = match asked.client_capabilities {
            Some(can) if can.write_only_attributes_allowed => {
                read(asked.config).and_then(|config| self.provider.validate(&config))
            }
            _ => Err(Failure::new(
                Exit::Setup,
                "this version has no write-only arguments, and would store the payload",
                "use Terraform or OpenTofu 1.11 or later",
            )),
        };
        Checked { diagnostics: Self::diagnostics(Vec::new(), outcome.err()) }
    }

    async fn upgrade(&self, asked: Upgrade) -> Upgraded {
        let state = from_json(&asked.raw_state.unwrap_or_default().json);
        let (upgraded_state, diagnostics) = Self::reply(state, Vec::new());
        Upgraded { upgraded_state, diagnostics }
    }

    async fn adopt(&self, asked: Move) -> Moved {
        let source = from_json(&asked.source_state.unwrap_or_default().json);
        let state = source.and_then(|source| self.provider.adopt(&asked.source_type_name, &source));
        let (target_state, diagnostics) = Self::reply(state, Vec::new());
        Moved { target_state, diagnostics }
    }

    fn refuse_import() -> Imported {
        let message = format!("{} cannot be imported: its key is not in the vault", P::RESOURCE.0);
        let failure = Failure::new(
            Exit::Usage,
            message,
            "make a new one; for the module's, use a `moved` block",
        );
        Imported { diagnostics: Self::diagnostics(Vec::new(), Some(failure)) }
    }

    async fn refresh(&self, asked: Read) -> Refreshed {
        let mut warnings = Vec::new();
        let refreshed = async {
            let mut state = read(asked.current_state)?;
            self.interruptible(self.provider.refresh(&mut state, &mut warnings)).await?;
            Ok(state)
        };
        let (new_state, diagnostics) = Self::reply(refreshed.await, warnings);
        Refreshed { new_state, diagnostics }
    }

    async fn plan(&self, asked: Plan) -> Planned {
        let mut warnings = Vec::new();
        let planned = read(asked.config).and_then(|config| match config {
            Value::Null => Ok(Value::Null),
            _ => self.provider.plan(&read(asked.prior_state)?, &config, &mut warnings),
        });
        let (planned_state, diagnostics) = Self::reply(planned, warnings);
        Planned { planned_state, diagnostics }
    }

    async fn apply(&self, asked: Apply) -> Applied {
        let (mut state, mut warnings) = (Value::Null, Vec::new());
        let work = async {
            state = read(asked.prior_state)?;
            let (planned, config) = (read(asked.planned_state)?, read(asked.config)?);
            self.interruptible(self.provider.apply(&mut state, &planned, &config, &mut warnings))
                .await
        };
        let failure = work.await.err();
        Applied {
            new_state: Self::write(&state),
            diagnostics: Self::diagnostics(warnings, failure),
        }
    }
}
