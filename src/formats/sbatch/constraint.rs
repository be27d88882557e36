//! `--constraint`: features joined by `&` and `|` from left to right, with parentheses and `[a|b]`.

use crate::base::{ParseError, Parsed};
use crate::model::Constraint;

const MOST_ALTERNATIVES: usize = 256;
const DEEPEST: usize = 8;

type Alternatives = Vec<Vec<String>>;

pub fn constraint(text: &str) -> Parsed<Option<Constraint>> {
    let text: &str = &text.replace(BAR_IN_A_CELL, "|");
    if text.is_empty() {
        return Ok(None);
    }
    let mut rest = text;
    let alternatives = expression(&mut rest, 0).filter(|_| rest.is_empty()).ok_or_else(|| {
        ParseError::not_a(
            "a constraint that can be simulated",
            text,
            "join features with & or |, in ( ) or [ ]; counts such as a*2 are not modelled",
        )
    })?;
    Ok(Some(Constraint { text: text.into(), alternatives, all_alike: text.contains('[') }))
}

fn expression(rest: &mut &str, depth: usize) -> Option<Alternatives> {
    let mut left = term(rest, depth)?;
    while let Some(operator) = rest.chars().next().filter(|operator| "&,|".contains(*operator)) {
        *rest = &rest[1..];
        let right = term(rest, depth)?;
        left = match operator {
            '|' => [left, right].concat(),
            _ => left.iter().flat_map(|a| right.iter().map(move |b| [a.as_slice(), b].concat())).collect(),
        };
        if left.len() > MOST_ALTERNATIVES || left[0].len() > MOST_ALTERNATIVES {
            return None;
        }
    }
    Some(left)
}

fn term(rest: &mut &str, depth: usize) -> Option<Alternatives> {
    if let Some(inner) = rest.strip_prefix(['(', '[']).filter(|_| depth < DEEPEST) {
        *rest = inner;
        let alternatives = expression(rest, depth + 1)?;
        *rest = rest.strip_prefix([')', ']'])?;
        return Some(alternatives);
    }
    let feature;
    (feature, *rest) = rest.split_at(rest.find(|character| "&,|()[]* ".contains(character)).unwrap_or(rest.len()));
    (!feature.is_empty()).then(|| vec![vec![feature.into()]])
}

/// Stands for a bar inside a cell, as in the constraint `a100|h100`, so that the file's own bars stay separators.
pub const BAR_IN_A_CELL: &str = "\u{a6}";
