//! Cuts concatenated XML into its root elements.

use hostcap_compute::text::xml::{Part, TRUNCATED, first_part};

use super::{Role, Splitter, Step, Syntax, between_documents};

pub(super) struct Xml;

impl Splitter for Xml {
    fn syntax(&self) -> Syntax {
        Syntax::Xml
    }

    fn step(&mut self, rest: &[u8], ended: bool) -> Result<Step, String> {
        if let Some(step) = between_documents(rest, ended, |rest| rest.starts_with(b"<")) {
            return Ok(step);
        }
        match first_part(rest)? {
            Part::Element(length) => Ok(Step::Piece(length, Role::Document)),
            Part::Other(length) => Ok(Step::Skip(length)),
            Part::Unfinished if ended => Err(TRUNCATED.into()),
            Part::Unfinished => Ok(Step::More),
        }
    }
}
