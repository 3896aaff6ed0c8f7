//! What is learnt about a payload while it is read.

use std::collections::BTreeSet;

use super::cloud_init::residue::{Piece, Residue};
use super::credentials::Scanner;
use super::problem::{Flaw, Problem};
use super::work::Work;

/// What the readers of each format add to.
#[derive(Default)]
pub struct Findings {
    pub scanner: Scanner,
    pub residue: Residue,
    pub notes: BTreeSet<String>,
    /// What the stub shows of the payload.
    pub in_clear: BTreeSet<String>,
    /// The first of each kind that is forgiven separately.
    pub problems: Vec<Problem>,
    /// What has been read in all parts, with YAML's aliases expanded.
    pub read: Work,
}

impl Findings {
    pub fn refusing(flaw: Flaw) -> Self {
        Self { problems: vec![flaw.into()], ..Self::default() }
    }

    /// Reading goes on after a problem, so that the credentials are still all counted.
    pub fn refuse(&mut self, problem: Problem) {
        if !self.problems.iter().any(|known| known.is_like(&problem)) {
            self.problems.push(problem);
        }
    }

    /// For adding what a part has, once the part has been searched for credentials.
    pub fn residue_of(&mut self, part: Option<usize>) -> &mut Residue {
        self.residue.suspect_part = self.scanner.has_found_any().then_some(part);
        &mut self.residue
    }

    pub fn keep(&mut self, piece: Piece, part: Option<usize>, text: &[u8]) {
        self.residue_of(part).add(piece, text);
    }

    pub fn is_over_limit(&self) -> bool {
        self.read.is_over() || self.scanner.work.is_over()
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.insert(note.into());
    }
}
