//! `changes.patch`: edited files as a unified diff, for `git apply` and `patch -p1`.

use similar::{Algorithm, ChangeTag, capture_diff_slices, group_diff_ops};

use crate::protocol::patch::EditedFile;
use crate::secrets::{Secrets, Syntax};

/// A diff has the files' own encodings. It takes less context where that keeps a secret out of it, and only
/// a secret on a line next to a change is masked, after which `autotune apply` alone can apply it.
pub fn diff(files: &[EditedFile], secrets: &Secrets) -> Vec<u8> {
    let of_file = |file: &EditedFile| {
        // This text is our own, and a masked word would break it.
        if !file.provides.is_empty() {
            return unified(file, 3);
        }
        let syntax = match file.path.rsplit('.').next() {
            Some("py") => Syntax::Python,
            Some("ipynb") => Syntax::Notebook,
            _ => Syntax::Any,
        };
        let (mut secrets, mut masked) = (secrets.clone(), String::new());
        secrets.add_text(&String::from_utf8_lossy(&file.after.0), syntax);
        for context in [3, 2, 1] {
            let diff = unified(file, context);
            let text = String::from_utf8_lossy(&diff);
            masked = secrets.mask_source(&text, syntax);
            if masked == text {
                return diff;
            }
        }
        masked.into_bytes()
    };
    files.iter().flat_map(of_file).collect()
}

/// The diff as lines for a reader, without `autotune_fixes.py`.
pub fn lines(files: &[EditedFile], secrets: &Secrets) -> Vec<String> {
    let own: Vec<_> = files.iter().filter(|file| file.provides.is_empty()).cloned().collect();
    String::from_utf8_lossy(&diff(&own, secrets)).lines().map(|line| line.trim_end().to_owned()).collect()
}

/// One sentence in place of the diff of each `autotune_fixes.py`.
pub fn added(files: &[EditedFile]) -> Vec<String> {
    let describe = |file: &EditedFile| {
        format!(
            "The patch {} {}, which holds {} and needs only PyTorch ({} lines).",
            if file.before.is_some() { "extends" } else { "adds" },
            file.path,
            file.provides.join(" and "),
            file.after.0.split_inclusive(|&byte| byte == b'\n').count()
        )
    };
    files.iter().filter(|file| !file.provides.is_empty()).map(describe).collect()
}

fn unified(file: &EditedFile, context: usize) -> Vec<u8> {
    // A lone carriage return ends no line for `git apply`.
    let [old, new] = [file.before.as_ref().map_or(&[][..], |before| &before.0), &file.after.0]
        .map(|content| content.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let old_name = if file.before.is_some() { name("a", &file.path) } else { "/dev/null".to_owned() };
    let mut diff = format!("--- {old_name}\n+++ {}\n", name("b", &file.path)).into_bytes();
    for hunk in group_diff_ops(capture_diff_slices(Algorithm::Patience, &old, &new), context) {
        diff.extend(format!("{}\n", similar::udiff::UnifiedHunkHeader::new(&hunk)).bytes());
        for change in hunk.iter().flat_map(|operation| operation.iter_changes(&old, &new)) {
            diff.push(match change.tag() {
                ChangeTag::Equal => b' ',
                ChangeTag::Delete => b'-',
                ChangeTag::Insert => b'+',
            });
            diff.extend(change.value());
            if !change.value().ends_with(b"\n") {
                diff.extend(b"\n\\ No newline at end of file\n");
            }
        }
    }
    diff
}

/// A file's name as git writes it: quoted if it has special characters, ended by a tab if it has a space.
fn name(side: &str, path: &str) -> String {
    if path.contains(['"', '\\', '\t', '\n']) {
        format!("\"{side}/{}\"", path.as_bytes().escape_ascii().to_string().replace("\\'", "'"))
    } else {
        format!("{side}/{path}{}", if path.contains(' ') { "\t" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;
    use crate::protocol::patch::Bytes;

    fn edited(path: &str, before: &[u8], after: &[u8]) -> EditedFile {
        EditedFile {
            path: path.into(),
            before: Some(Bytes(before.into())),
            after: Bytes(after.into()),
            cells: Vec::new(),
            provides: Vec::new(),
        }
    }

    fn fixes_file(text: &str) -> EditedFile {
        let file = edited("autotune_fixes.py", b"", text.as_bytes());
        EditedFile { before: None, provides: vec!["cache".into()], ..file }
    }

    #[test]
    fn git_and_patch_apply_it_whatever_the_name_the_encoding_and_the_line_endings() {
        let files = [
            edited("my train.py", b"a\r\nb\r\n", b"a\r\nc\r\nb\r\n"),
            edited("it's \"x\".py", b"# caf\xe9\nb", b"# caf\xe9\nb\nc"),
            edited("\u{e9}.py", b"\xef\xbb\xbfa\n", b"\xef\xbb\xbfb\n"),
            fixes_file(&format!("key = 'hf_{}'\n", "a1B".repeat(12))),
        ];
        for command in ["git apply p", "patch -p1 --binary -i p"] {
            let folder = tempfile::tempdir().unwrap();
            for (file, before) in files.iter().filter_map(|file| Some((file, file.before.as_ref()?))) {
                fs::write(folder.path().join(&file.path), &before.0).unwrap();
            }
            fs::write(folder.path().join("p"), diff(&files, &Secrets::NONE)).unwrap();
            let output = Command::new("sh").args(["-c", command]).current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            for file in &files {
                assert_eq!(fs::read(folder.path().join(&file.path)).unwrap(), file.after.0);
            }
        }
    }

    #[test]
    fn a_reader_gets_one_line_for_the_added_file() {
        let files = [edited("t.py", b"a\n", b"b\n"), fixes_file("x\ny\n")];
        assert_eq!(lines(&files, &Secrets::NONE)[3..], ["-a", "+b"]);
        let line = "The patch adds autotune_fixes.py, which holds cache and needs only PyTorch (2 lines).";
        assert_eq!(added(&files), [line]);
    }

    #[test]
    fn a_secret_is_left_out_of_the_context_or_else_masked() {
        let secret = format!("key = 'hf_{}'\n", "a1B".repeat(12));
        let shown = |between: &str| {
            let [before, after] = ["a\n", "b\n"].map(|last| format!("{secret}{between}{last}"));
            lines(&[edited("t.py", before.as_bytes(), after.as_bytes())], &Secrets::NONE)
        };
        assert_eq!(shown("x\n")[3..], [" x", "-a", "+b"]);
        assert_eq!(shown("")[3..], [" key = '<masked>'", "-a", "+b"]);
    }
}
