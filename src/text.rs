//! Reads the text that users write, and makes text safe to show to them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;

use crate::error::bad_input;

/// The file's text with plain line ends. UTF-8, or UTF-16 with a byte-order mark as Windows saves it.
pub fn read(path: &Path, max_bytes: u64) -> Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| bad_input!("cannot read {name}: {error}"))?;
    if bytes.len() as u64 > max_bytes {
        return Err(bad_input!(
            "{name} is larger than the limit of {}; is it the right file?",
            ByteSize(max_bytes)
        ));
    }
    decode(path, &bytes)
}

/// Decodes `bytes`, which are the content of the file at `path`.
pub fn decode(path: &Path, bytes: &[u8]) -> Result<String> {
    let name = path.display();
    // A byte-order mark makes this decode UTF-16 instead, and is dropped.
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 without the mark can pass for UTF-8 with NUL characters.
    let text = Some(text)
        .filter(|text| !malformed && !text.contains('\0'))
        .ok_or_else(|| bad_input!("{name} is not UTF-8 text; save it again with the UTF-8 encoding"))?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    Ok(unfenced(&text).map(str::to_owned).unwrap_or(text))
}

/// Strips a Markdown code fence that was pasted along with the text. Lines keep their numbers.
fn unfenced(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("```")?.trim_end().strip_suffix("```")?;
    Some(&inside[inside.find('\n')?..])
}

/// Whether a spreadsheet would run this cell.
pub fn is_formula(cell: &str) -> bool {
    cell.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n', '＝', '＋', '－', '＠'])
}

/// One line with no control characters, which a terminal would obey and SVG forbids.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

/// Safe to paste into a POSIX shell.
pub fn shell_word(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.replace('\0', ""), String::from)
}

pub fn shell_line(words: &[String]) -> String {
    words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
}

pub fn shell_path(path: &Path) -> String {
    printable(&shell_word(&path.to_string_lossy()))
}

/// Advice on a word that is none of `accepted`: the nearest, if one is near, and the whole list.
pub fn suggest(word: &str, accepted: &[&str]) -> String {
    let likeness = |other: &&&str| {
        strsim::jaro_winkler(word, other).max(if other.contains(word) && word.len() > 3 { 0.85 } else { 0.0 })
    };
    let nearest = accepted
        .iter()
        .filter(|other| likeness(other) >= 0.8)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let guess = nearest.map(|nearest| format!("did you mean `{nearest}`? ")).unwrap_or_default();
    format!("{guess}Accepted: {}", accepted.join(", "))
}
