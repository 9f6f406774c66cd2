//! Takes the comments and blank lines out of Python source, to tell an edit that matters from one that does
//! not.

/// Indentation, strings and the lines that name an interpreter or an encoding stay as they are.
pub fn without_comments(source: &[u8]) -> Vec<u8> {
    let mut code = Vec::new();
    // The quotes that opened the string in which a line starts.
    let mut open: Option<&[u8]> = None;
    for (number, line) in source.split(|&byte| byte == b'\n').enumerate() {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let is_header = line.starts_with(b"#!") || line.windows(6).any(|word| word == b"coding");
        let end = comment_start(line, &mut open).filter(|_| number >= 2 || !is_header).unwrap_or(line.len());
        let kept = if open.is_some() { line } else { line[..end].trim_ascii_end() };
        if open.is_some() || !kept.is_empty() {
            code.extend(kept);
            code.push(b'\n');
        }
    }
    code
}

fn comment_start<'a>(line: &'a [u8], open: &mut Option<&'a [u8]>) -> Option<usize> {
    let mut at = 0;
    while let Some(rest) = line.get(at..).filter(|rest| !rest.is_empty()) {
        at += match (*open, rest[0]) {
            (Some(_), b'\\') => 2,
            (Some(quotes), _) if rest.starts_with(quotes) => {
                *open = None;
                quotes.len()
            }
            // In `f"{colours["#fff"]}"` the inner quote seems to end the string, and `#` follows it directly.
            (None, b'#') if at == 0 || !b"\"'".contains(&line[at - 1]) => return Some(at),
            (None, quote @ (b'"' | b'\'')) => {
                let count = if rest.starts_with(&[quote; 3]) { 3 } else { 1 };
                *open = Some(&rest[..count]);
                count
            }
            _ => 1,
        };
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_comments_blank_lines_and_line_endings_are_ignored() {
        for (one, other, is_same) in [
            ("a = 1\nb = 2\n", "# it's new\n\na = 1  # one\r\n    # more\nb = 2  ", true),
            ("a = '''x\n'''\nb\n", "a = '''x\n'''  # text\n\nb\n", true),
            ("a = 'it\\'s'\n", "a = 'it\\'s' # text\n", true),
            ("a = 1\n", "# a = 1\n", false),
            ("if a:\n    b\n    c\n", "if a:\n    b\nc\n", false),
            ("a = ' #fff'\n", "a = ' #000'\n", false),
            ("a = '''\n# x\n'''\n", "a = '''\n# y\n'''\n", false),
            ("a = '''x\n'''\n", "a = '''x \n\n'''\n", false),
            ("a = f\"{b[\"#\"]}\" + c\n", "a = f\"{b[\"#\"]}\" + d\n", false),
            ("# coding: latin-1\na\n", "# coding: utf-8\na\n", false),
        ] {
            let [one_code, other_code] = [one, other].map(|text| without_comments(text.as_bytes()));
            assert_eq!(one_code == other_code, is_same, "{one:?} and {other:?}");
        }
    }
}
