//! Taking over from the module of release 0.1.0, by a `moved` block.

use base64::prelude::*;

use super::protocol::Value;
use super::provider::Context;
use super::record::{Record, Status, secret_id};
use crate::{Exit, Failure, Stub, Ticket};

/// The module kept the report of `bootseal seal --json` in `terraform_data.stub`.
pub fn adopt(source_type: &str, source: &Value) -> Result<Value, Failure> {
    let stub = source["triggers_replace"]["value"]["stub"].text();
    let stub =
        stub.filter(|stub| source_type == "terraform_data" && Stub::recognise(stub.as_bytes()));
    let Some(stub) = stub else {
        let hint = "move from module.NAME.terraform_data.stub";
        return Err(Failure::new(Exit::Usage, "that resource holds no stub", hint));
    };
    let mut state =
        Value::Map([("custom_data".into(), BASE64_STANDARD.encode(stub).as_str().into())].into());
    let ticket = Ticket::find(stub.as_bytes())?;
    Record { ticket, status: Status::Current, previous: Default::default() }.save(&mut state);
    Ok(state)
}

/// Whether it has had no apply since, and so knows none of its arguments.
pub fn is_adopted(state: &Value) -> bool {
    !state.is_null() && state["vault"].is_null()
}

/// The module recorded only its last seal, but ended the prefix of all with a random salt.
pub async fn find_earlier(
    context: &Context,
    state: &mut Value,
    record: &mut Record,
) -> Result<(), Failure> {
    if !is_adopted(state) {
        return Ok(());
    }
    let Ticket { vault, claim, .. } = &record.ticket;
    let salted = regex::Regex::new("[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{32}$").expect("it is valid");
    if salted.is_match(claim.name.as_str()) {
        let all = context.inventory(&context.publisher(vault)?).await?;
        let earlier =
            all.keys().filter(|name| name.prefix() == claim.name.prefix() && **name != claim.name);
        record.previous.extend(earlier.map(|name| secret_id(vault, name)));
        record.save(state);
    }
    Ok(())
}
