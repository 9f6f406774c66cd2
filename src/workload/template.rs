//! `{name}` placeholders in a command's arguments and environment.

use std::collections::BTreeSet;

use super::Script;
use crate::space::Config;

enum Piece<'a> {
    Text(&'a str),
    Knob(&'a str),
}

pub fn is_name(text: &str) -> bool {
    let mut letters = text.chars();
    letters.next().is_some_and(|c| c.is_alphabetic() || c == '_')
        && letters.all(|c| c.is_alphanumeric() || c == '_' || c == '-')
}

/// `{{` and `}}` are single braces. Braces around anything but a name stay as they are, and so
/// does a `}}` with no `{{` before it, so that JSON in an argument needs no escaping.
fn pieces(mut rest: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut open) = (Vec::new(), 0usize);
    while let Some(at) = rest.find(['{', '}']) {
        pieces.push(Piece::Text(&rest[..at]));
        rest = &rest[at..];
        let name =
            rest.strip_prefix('{').and_then(|inner| inner[..=inner.find(['{', '}'])?].strip_suffix('}'));
        let (piece, length) = match name.filter(|name| is_name(name)) {
            Some(name) => (Piece::Knob(name), name.len() + 2),
            None if rest.starts_with("{{") => {
                open += 1;
                (Piece::Text("{"), 2)
            }
            None if rest.starts_with("}}") && open > 0 => {
                open -= 1;
                (Piece::Text("}"), 2)
            }
            None => (Piece::Text(&rest[..1]), 1),
        };
        pieces.push(piece);
        rest = &rest[length..];
    }
    pieces.push(Piece::Text(rest));
    pieces
}

/// The word that stands for `text` itself, whatever braces it has.
pub fn literal(text: &str) -> String {
    let (mut word, mut open) = (String::new(), 0usize);
    for letter in text.chars() {
        word.push(letter);
        match letter {
            '{' => open += 1,
            '}' if open > 0 => open -= 1,
            _ => continue,
        }
        word.push(letter);
    }
    word
}

fn expand(text: &str, config: &Config) -> String {
    let spell = |piece| match piece {
        Piece::Text(text) => text.to_owned(),
        Piece::Knob(name) => config.get(name).map_or_else(|| format!("{{{name}}}"), ToString::to_string),
    };
    pieces(text).into_iter().map(spell).collect()
}

impl Script {
    /// The knobs that the command or its environment names.
    pub fn placeholders(&self) -> BTreeSet<String> {
        let all = self.command.iter().chain(self.env.values()).flat_map(|text| pieces(text));
        all.filter_map(|piece| if let Piece::Knob(name) = piece { Some(name.to_owned()) } else { None })
            .collect()
    }

    /// The script with its placeholders filled in, and the rest of `config`, which is to be injected.
    pub fn filled(&self, config: &Config) -> (Self, Config) {
        let script = Self {
            command: self.command.iter().map(|word| expand(word, config)).collect(),
            env: self.env.iter().map(|(name, value)| (name.clone(), expand(value, config))).collect(),
            ..self.clone()
        };
        let (passed, mut injected) = (self.placeholders(), config.clone());
        injected.retain(|name, _| !passed.contains(name));
        (script, injected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_go_in_as_text_and_other_braces_stay() {
        let config =
            Config::from([("size".to_owned(), 64.into()), ("tag".to_owned(), "a b; {size} $x".into())]);
        for (template, expected) in [
            ("--size={size}x{size}", "--size=64x64"),
            ("{tag}", "a b; {size} $x"),
            ("{{size}}", "{size}"),
            ("{{{size}}}", "{64}"),
            ("{{", "{"),
            (r#"{"a": {"b": {size}}}"#, r#"{"a": {"b": 64}}"#),
            ("{} {0} é{", "{} {0} é{"),
        ] {
            assert_eq!(expand(template, &config), expected);
            assert_eq!(expand(&literal(template), &config), template);
        }
    }
}
