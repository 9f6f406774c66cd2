//! Finds the secrets in a text that give themselves away, by their form or by the name before them.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::names;

/// In each form, the one group is the secret.
const FORMS: [&str; 19] = [
    r"\b((?:hf|api_org)_[A-Za-z0-9]{20,})",                 // Hugging Face
    r"\b(wandb_v1_[\w-]{20,})",                             // Weights & Biases
    r"\b(gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,})",   // GitHub
    r"\b(glpat-[\w-]{20,})",                                // GitLab
    r"\b(sk-(?:proj-|ant-)[\w-]{20,}|sk-[A-Za-z0-9]{20,})", // OpenAI, Anthropic
    r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",                     // AWS
    r"\b(AIza[\w-]{35})",                                   // Google
    r"\b(dapi[0-9a-f]{32})",                                // Databricks
    r"\b(xox[abprs]-[\w-]{10,})",                           // Slack
    r"hooks\.slack\.com/services/([\w/]+)",
    r"\b(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+)", // JSON Web Tokens
    r"\bBearer ([\w.~+/=-]{12,})",
    r#"(?i:authorization)["']?: *["']?(?:Basic|Token) ([\w.~+/=-]+)"#,
    r"PRIVATE KEY-----([A-Za-z0-9+/=\s\\]{32,})",
    r"\bwandb login +(?:--\w+ +)*(\w[\w-]{11,})",
    r#"\blogin\(\\?["']([\w-]{12,})\\?["']\)"#,
    r#"\bcurl\b[^\n]* (?:-u|--user) +["']?[^\s:]+:([^\s"'\\]+)"#,
    r#"\bconfigure set +aws_(?:secret_access_key|session_token) +["']?([\w/+=]+)"#,
    r#"://[^\s/:"']*:([^\s/"']+)@"#, // The password in a URL
];
/// Any name that [`names::is_secret`] might accept.
const NAME: &str = r"(?i)[\w.-]*(?:pass|pwd|secret|token|key|auth|credential|pat|sig)[\w-]*";
/// What stands between a name and its value.
const SEPARATORS: [&str; 4] = [
    // `api_key: str = b` and `os.environ["A"] = b`
    r"(?:\]|: *[\w.\[\]]+(?: *\| *None)? )[ \t]*=[ \t]*",
    // `add_argument("--a", type=str, default=b)` and `environ.get("A") or b`
    r"(?:,[^()]*?\bdefault *= *|\) +or +)",
    // `a=b`, `a: b` and `'a': 'b'`
    r"[ \t]*[=:][ \t]*",
    // `--a b`, `['--a', 'b']`, `environ.setdefault("A", b)` and `%env A b`
    r"(?<next>,? +|,)",
];
/// In a notebook's JSON each double quote follows a backslash, and each line ends in `\n`.
const VALUE: &str =
    r#"(?:[rb]?(?:\\?"(?<double>[^"\n]*?)\\?"|'(?<single>[^'\n]*)')|(?<bare>(?:[^\s"',;&)`\\]|\\[^n"\s])+))"#;
/// A traceback's `token=args.token` or `key = load()`, and a measurement such as `token: 1.5ms`.
const NOT_A_VALUE: &str = r"^(?:[\w.]*[(\[{]|[a-z_]+\.[a-z_.]+$|=|\d+\.\d)";
/// Code that sets or reads a variable with only a comma or a space between its name and its value.
const SETS_A_VARIABLE: [&str; 5] = ["setdefault(", "environ.get(", "getenv(", "putenv(", "%env "];
/// This many bytes on each side of a name are searched for its line and its value.
const LONGEST_SETTING: usize = 4096;

struct Patterns {
    forms: Regex,
    name: Regex,
    value: Regex,
    not_a_value: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern: &str| Regex::new(&format!("(?-u){pattern}")).expect("the patterns are valid");
    Patterns {
        forms: compile(&FORMS.join("|")),
        name: compile(NAME),
        value: compile(&format!(r#"^(?:\\?["'])?(?:{}){VALUE}"#, SEPARATORS.join("|"))),
        not_a_value: compile(NOT_A_VALUE),
    }
});

/// What a text is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Any,
    /// In Python a value with no quotes is a variable, except in a string, a comment or a line of shell.
    Python,
    /// Python, with each line as a string of JSON.
    Notebook,
}

/// The byte ranges of the secrets, which may overlap.
pub fn find(text: &[u8], syntax: Syntax) -> Vec<Range<usize>> {
    let by_form =
        PATTERNS.forms.captures_iter(text).filter_map(|found| found.iter().skip(1).flatten().next());
    let by_form = by_form.filter(|secret| !names::holds_nothing(&String::from_utf8_lossy(secret.as_bytes())));
    let by_name = PATTERNS.name.find_iter(text).filter_map(|name| secret_after(text, name.range(), syntax));
    by_form.map(|secret| secret.range()).chain(by_name).collect()
}

fn secret_after(text: &[u8], name: Range<usize>, syntax: Syntax) -> Option<Range<usize>> {
    let found = PATTERNS.value.captures(&text[name.end..text.len().min(name.end + LONGEST_SETTING)])?;
    let start = name.start.saturating_sub(LONGEST_SETTING);
    let line = String::from_utf8_lossy(text[start..name.start].rsplit(|&byte| byte == b'\n').next()?);
    let is_quoted = matches!(text[name.end..], [b'"' | b'\'', ..] | [b'\\', b'"', ..]);
    let may_be_bare = syntax == Syntax::Any || !is_quoted && !is_code(&line, syntax);
    let bare =
        found.name("bare").filter(|bare| may_be_bare && !PATTERNS.not_a_value.is_match(bare.as_bytes()));
    let value = found.name("double").or(found.name("single")).or(bare)?;
    let [key, secret] = [&text[name.clone()], value.as_bytes()].map(String::from_utf8_lossy);
    let is_flag = found.name("next").is_some() && !SETS_A_VARIABLE.iter().any(|words| line.contains(words));
    let is_secret = if is_flag { names::is_secret_after } else { names::is_secret };
    is_secret(&key, &secret).then(|| name.end + value.start()..name.end + value.end())
}

/// Whether what follows the start of a line, which may be one of a diff, is Python code.
fn is_code(start: &str, syntax: Syntax) -> bool {
    let start = start.trim_start_matches(['+', '-', ' ', '\t']);
    let start = if syntax == Syntax::Notebook { start.trim_start_matches(['"', ' ']) } else { start };
    let is_in_string = ['"', '\''].iter().any(|&quote| start.matches(quote).count() % 2 == 1);
    !(start.starts_with(['!', '%']) || start.contains('#') || is_in_string)
}
