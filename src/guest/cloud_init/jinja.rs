//! Finds the mistakes that Jinja is certain to reject, and stands in for what it would render.
//!
//! No Rust engine accepts exactly what Python's does, and a valid template must never be
//! refused. So this checks only delimiters and the nesting of blocks.

use crate::guest::input::line_at;
use crate::guest::problem::{Flaw, Problem};

/// Stands in for whatever an expression renders to.
pub const EXPRESSION: &str = "jinja-expression";
const BLOCKS: [&str; 8] = ["if", "for", "macro", "call", "filter", "block", "with", "autoescape"];

/// A template's text, with a word in place of each expression and its line numbers kept.
pub struct Outline {
    pub text: String,
    /// Whether the rendered text will have this structure, whatever the variables hold.
    pub certain: bool,
    /// Whether it uses any variable.
    pub has_expressions: bool,
}

pub fn outline(template: &str) -> Result<Outline, Problem> {
    let fail = |why, offset| Flaw::Jinja(why).at(line_at(template.as_bytes(), offset));
    let mut outline = Outline { text: String::new(), certain: true, has_expressions: false };
    let mut blocks = Vec::new();
    let mut at = 0;

    while let Some(start) = next_tag(template, at) {
        outline.text.push_str(&template[at..start]);
        let opener = &template[start..start + 2];
        let (closer, unclosed) = match opener {
            "{{" => ("}}", "`{{` is never closed"),
            "{%" => ("%}", "`{%` is never closed"),
            _ => ("#}", "`{#` starts a comment that is never closed"),
        };
        let length =
            tag_length(&template[start + 2..], closer).ok_or_else(|| fail(unclosed, start))?;
        let whole = &template[start + 2..start + 2 + length];
        let inside = whole.trim_matches(['-', '+']).trim();
        at = start + length + 4;
        // Trimmed white space and vanished lines change the structure.
        outline.certain &=
            !whole.starts_with('-') && !whole.ends_with('-') && !whole.contains('\n');

        match opener {
            "{{" if inside.is_empty() || inside.starts_with(['.', '$']) => {
                return Err(fail("`{{ }}` does not hold an expression", start));
            }
            "{{" => {
                let before = outline.text.trim_end_matches([' ', '\t']);
                outline.certain &= !before.is_empty() && !before.ends_with('\n');
                // A filter, call or literal can supply quotes, lists and further lines.
                outline.certain &=
                    !inside.contains(['|', '(', '~']) && !inside.starts_with(['"', '\'']);
                outline.has_expressions = true;
                outline.text.push_str(EXPRESSION);
            }
            "{%" if inside == "raw" => {
                let (length, after) = raw_length(&template[at..])
                    .ok_or_else(|| fail("`raw` has no `endraw`", start))?;
                outline.text.push_str(&template[at..at + length]);
                at += after;
            }
            "{%" => {
                outline.certain = false;
                outline.has_expressions = true;
                let word = inside.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
                if BLOCKS.contains(&word) {
                    blocks.push((word, start));
                } else if let Some(block) = word.strip_prefix("end").filter(|b| BLOCKS.contains(b))
                {
                    let ended = blocks.pop().filter(|(open, _)| *open == block);
                    ended.ok_or_else(|| fail("this ends a block that is not open", start))?;
                }
            }
            _ => {}
        }
        outline.text.extend(whole.matches('\n'));
    }
    outline.text.push_str(&template[at..]);
    match blocks.pop() {
        Some((_, start)) => Err(fail("this block is never ended", start)),
        None => Ok(outline),
    }
}

fn next_tag(template: &str, from: usize) -> Option<usize> {
    let mut pairs = template.as_bytes()[from..].windows(2);
    pairs.position(|pair| matches!(pair, [b'{', b'{' | b'%' | b'#'])).map(|found| from + found)
}

/// A closer inside a string, or one that closes a brace of the expression, does not end a tag.
fn tag_length(rest: &str, closer: &str) -> Option<usize> {
    if closer == "#}" {
        return rest.find(closer);
    }
    let (mut quote, mut escaped, mut braces) = (None, false, 0_usize);
    for (offset, c) in rest.char_indices() {
        match (quote, c) {
            (Some(_), _) if escaped => escaped = false,
            (Some(_), '\\') => escaped = true,
            (Some(open), _) if c == open => quote = None,
            (Some(_), _) => {}
            (None, _) if braces == 0 && rest[offset..].starts_with(closer) => return Some(offset),
            (None, '"' | '\'') => quote = Some(c),
            (None, '{') => braces += 1,
            (None, '}') => braces = braces.saturating_sub(1),
            (None, _) => {}
        }
    }
    None
}

/// Where `{% endraw %}` starts and ends.
fn raw_length(rest: &str) -> Option<(usize, usize)> {
    let padding = |c: char| c.is_whitespace() || c == '-' || c == '+';
    rest.match_indices("{%").find_map(|(start, _)| {
        let after = rest[start + 2..].trim_start_matches(padding).strip_prefix("endraw")?;
        let after = after.trim_start_matches(padding).strip_prefix("%}")?;
        Some((start, rest.len() - after.len()))
    })
}
