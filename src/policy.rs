//! Which bootstrap data is allowed. One pure function serves the command line and the controller.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::text::words;
use crate::{Exit, Explain};

words! {
    /// What happens when a rule is broken.
    pub enum Level {
        /// Nothing.
        Off = "off",
        /// It is recorded.
        Audit = "audit",
        /// It is recorded, and the user is told.
        Warn = "warn",
        /// It is refused.
        Enforce = "enforce",
    }
}

words! {
    /// What can be demanded of bootstrap data.
    pub enum Rule {
        /// It must go through bootseal.
        Sealed = "sealed",
        /// It must not carry a CA's private key.
        NoCaKeys = "no-ca-keys",
    }
}

words! {
    /// Why the rules do not apply to a machine.
    pub enum Exemption {
        /// Its namespace is exempt.
        Namespace = "namespace",
        /// The user who wrote its data is exempt.
        User = "user",
        /// Its data's format is exempt.
        Format = "format",
        /// Its operating system is exempt.
        OperatingSystem = "operating-system",
        /// It opted out, and the policy lets it.
        OptOut = "machine-opt-out",
    }
}

/// The rules' levels and the named exemptions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// The level of [`Rule::Sealed`].
    pub sealed: Level,
    /// The level of [`Rule::NoCaKeys`].
    pub no_ca_keys: Level,
    /// Exempt Kubernetes namespaces.
    pub exempt_namespaces: Vec<String>,
    /// Exempt Kubernetes users.
    pub exempt_users: Vec<String>,
    /// Exempt formats, such as `ignition`.
    pub exempt_formats: Vec<String>,
    /// Exempt operating systems, such as `windows`.
    pub exempt_operating_systems: Vec<String>,
    /// Whether a machine may exempt itself.
    pub allow_opt_out: bool,
}

/// `no-ca-keys` is off, since ordinary control planes need those keys.
impl Default for Policy {
    fn default() -> Self {
        Self {
            sealed: Level::Enforce,
            no_ca_keys: Level::Off,
            exempt_namespaces: Vec::new(),
            exempt_users: Vec::new(),
            exempt_formats: Vec::new(),
            exempt_operating_systems: Vec::new(),
            allow_opt_out: false,
        }
    }
}

/// What is known of one machine's bootstrap data.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Subject<'a> {
    /// Its Kubernetes namespace.
    pub namespace: Option<&'a str>,
    /// Who wrote it.
    pub user: Option<&'a str>,
    /// Its format, such as `cloud-config`.
    pub format: Option<&'a str>,
    /// The machine's operating system.
    pub operating_system: Option<&'a str>,
    /// Whether the machine asks to be left alone.
    pub opts_out: bool,
    /// Why it does not or cannot go through bootseal, if that is so.
    pub unsealed: Option<String>,
    /// How many CA private keys it carries.
    pub ca_keys: usize,
}

/// A broken rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{rule}: {reason}")]
#[non_exhaustive]
pub struct Violation {
    /// Which rule.
    pub rule: Rule,
    /// The rule's level, never [`Level::Off`].
    pub level: Level,
    /// What is wrong. It never quotes the data.
    pub reason: String,
}

impl Explain for Violation {
    fn exit(&self) -> Exit {
        Exit::Policy
    }

    fn hint(&self) -> Option<String> {
        Some(String::from(match self.rule {
            Rule::Sealed => "give the machine a stub from `bootseal seal`",
            Rule::NoCaKeys => "leave the keys with the external CA, or set `no-ca-keys` to `warn`",
        }))
    }
}

/// The outcome of [`Policy::decide`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Decision {
    /// The rules that are enforced.
    pub enforced: Vec<Rule>,
    /// Why no rule was applied.
    pub exempt: Option<Exemption>,
    /// The broken rules.
    pub violations: Vec<Violation>,
}

impl Policy {
    /// Applies the rules to `subject`.
    pub fn decide(&self, subject: &Subject<'_>) -> Decision {
        let ca_keys = (subject.ca_keys > 0).then(|| {
            format!("the payload carries {}", crate::text::count(subject.ca_keys, "CA private key"))
        });
        let rules = [
            (Rule::Sealed, self.sealed, subject.unsealed.clone()),
            (Rule::NoCaKeys, self.no_ca_keys, ca_keys),
        ];
        let exempt = self.exemption(subject);
        Decision {
            enforced: rules.iter().filter(|r| r.1 == Level::Enforce).map(|r| r.0).collect(),
            exempt,
            violations: rules
                .into_iter()
                .filter(|(_, level, _)| exempt.is_none() && *level != Level::Off)
                .filter_map(|(rule, level, reason)| {
                    Some(Violation { rule, level, reason: reason? })
                })
                .collect(),
        }
    }

    fn exemption(&self, subject: &Subject<'_>) -> Option<Exemption> {
        let exactly = |list: &[String], value: Option<&str>| {
            value.is_some_and(|value| list.iter().any(|entry| entry == value))
        };
        let in_any_case = |list: &[String], value: Option<&str>| {
            value.is_some_and(|value| list.iter().any(|entry| entry.eq_ignore_ascii_case(value)))
        };
        [
            (Exemption::Namespace, exactly(&self.exempt_namespaces, subject.namespace)),
            (Exemption::User, exactly(&self.exempt_users, subject.user)),
            (Exemption::Format, in_any_case(&self.exempt_formats, subject.format)),
            (
                Exemption::OperatingSystem,
                in_any_case(&self.exempt_operating_systems, subject.operating_system),
            ),
            (Exemption::OptOut, self.allow_opt_out && subject.opts_out),
        ]
        .into_iter()
        .find_map(|(exemption, applies)| applies.then_some(exemption))
    }
}

impl Decision {
    /// The first enforced rule that is broken.
    pub fn refusal(&self) -> Option<&Violation> {
        self.violations.iter().find(|violation| violation.level == Level::Enforce)
    }

    /// The broken rules that the user is to be told of.
    pub fn warnings(&self) -> impl Iterator<Item = &Violation> {
        self.violations.iter().filter(|violation| violation.level == Level::Warn)
    }

    /// `enforce-policy`, and `exempt` or `audit-violations` where they apply.
    pub fn annotations(&self) -> BTreeMap<&'static str, String> {
        let enforced: Vec<_> = self.enforced.iter().map(Rule::to_string).collect();
        let violations: Vec<_> = self.violations.iter().map(Violation::to_string).collect();
        let enforced = if enforced.is_empty() { "none".into() } else { enforced.join(",") };
        let mut record = BTreeMap::from([("enforce-policy", enforced)]);
        record.extend(self.exempt.map(|reason| ("exempt", reason.to_string())));
        record
            .extend((!violations.is_empty()).then(|| ("audit-violations", violations.join("; "))));
        record
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offender() -> Subject<'static> {
        Subject {
            namespace: Some("lab"),
            user: Some("ci"),
            format: Some("ignition"),
            operating_system: Some("Windows"),
            opts_out: true,
            unsealed: Some("it is Ignition".into()),
            ca_keys: 3,
        }
    }

    #[test]
    fn by_default_sealing_is_enforced_and_ca_keys_pass() {
        let decision = Policy::default().decide(&offender());
        assert_eq!(decision.refusal().unwrap().rule, Rule::Sealed);
        assert_eq!(
            decision.annotations(),
            BTreeMap::from([
                ("enforce-policy", "sealed".into()),
                ("audit-violations", "sealed: it is Ignition".into())
            ])
        );
    }

    #[test]
    fn each_level_has_its_own_effect() {
        for (level, refused, warned, recorded) in [
            (Level::Off, false, false, false),
            (Level::Audit, false, false, true),
            (Level::Warn, false, true, true),
            (Level::Enforce, true, false, true),
        ] {
            let policy = Policy { sealed: Level::Off, no_ca_keys: level, ..Policy::default() };
            let decision = policy.decide(&offender());
            assert_eq!(decision.refusal().is_some(), refused, "{level}");
            assert_eq!(decision.warnings().count() == 1, warned, "{level}");
            assert_eq!(decision.annotations().contains_key("audit-violations"), recorded);
        }
    }

    #[test]
    fn each_exemption_is_recorded_by_name() {
        let base = Policy::default;
        for (policy, reason) in [
            (Policy { exempt_namespaces: vec!["lab".into()], ..base() }, "namespace"),
            (Policy { exempt_users: vec!["ci".into()], ..base() }, "user"),
            (Policy { exempt_formats: vec!["Ignition".into()], ..base() }, "format"),
            (
                Policy { exempt_operating_systems: vec!["windows".into()], ..base() },
                "operating-system",
            ),
            (Policy { allow_opt_out: true, ..base() }, "machine-opt-out"),
        ] {
            let decision = policy.decide(&offender());
            assert_eq!(decision.violations, []);
            assert_eq!(decision.annotations()["exempt"], reason);
        }
    }
}
