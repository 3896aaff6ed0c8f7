//! What is learnt about a payload while it is read.

use std::collections::BTreeSet;

use super::cloud_init::residue::Residue;
use super::credentials::Scanner;
use super::problem::{Flaw, Problem};

/// What the readers of each format add to.
#[derive(Default)]
pub struct Findings {
    pub scanner: Scanner,
    pub residue: Residue,
    pub notes: BTreeSet<String>,
    pub problem: Option<Problem>,
    /// Bytes read so far in all parts, which gzip and YAML aliases could multiply.
    pub visited: usize,
}

impl Findings {
    pub fn refusing(flaw: Flaw) -> Self {
        Self { problem: Some(flaw.into()), ..Self::default() }
    }

    /// Reading goes on after a problem, so that the credentials are still all counted.
    pub fn refuse(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.insert(note.into());
    }
}
