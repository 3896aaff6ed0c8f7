//! Log lines for people: `error: …`, then `hint: …`.

use std::fmt::Debug;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;

/// Passes bootseal's own events alone. What its libraries log is not vetted for secrets.
pub fn ours(verbose: bool) -> Targets {
    Targets::new().with_target("bootseal", if verbose { Level::DEBUG } else { Level::INFO })
}

/// Gives each event, as whole lines, to a function.
pub struct Lines<F>(pub F);

impl<S: Subscriber, F: Fn(Level, &str) + 'static> Layer<S> for Lines<F> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let level = *event.metadata().level();
        let text = match level {
            Level::ERROR => format!("error: {}\n{}", fields.message, fields.hint),
            Level::WARN if fields.message.starts_with("waiting") => {
                format!("{}\n{}", fields.message, fields.hint)
            }
            Level::WARN => format!("warning: {}\n{}", fields.message, fields.hint),
            Level::INFO => format!("{}\n", fields.message),
            _ => format!("debug: {}{}\n", fields.message, fields.others),
        };
        self.0(level, &text);
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    hint: String,
    others: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let value = crate::text::printable(&format!("{value:?}"));
        match field.name() {
            "message" => self.message = value,
            "hint" => self.hint = format!("hint: {value}\n"),
            name => self.others += &format!(" {name}={value}"),
        }
    }
}
