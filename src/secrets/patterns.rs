//! Finds the secrets in a text that give themselves away, by their form or by the name before them.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::names;

/// In each form, the one group is the secret.
const FORMS: [&str; 15] = [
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
    r#"://[^\s/:"']*:([^\s/"']+)@"#, // The password in a URL
];
/// Any name that [`names::is_secret`] might accept.
const NAME: &str = r"(?i)[\w.-]*(?:pass|pwd|secret|token|key|auth|credential|pat|sig)[\w-]*";
/// What follows a name in `a=b`, `a: b`, `'a': 'b'`, `--a b` and `['--a', 'b']`.
const VALUE: &str = r#"^["']?(?:[ \t]*[=:][ \t]*|(?<next>,? +|,))(?:"(?<double>[^"\n]*)"|'(?<single>[^'\n]*)'|(?<bare>[^\s"',;&)`]+))"#;
/// A traceback's `token=args.token` or `key = load()`, and a measurement such as `token: 1.5ms`.
const NOT_A_VALUE: &str = r"^(?:[\w.]*[(\[{]|[a-z_]+\.[a-z_.]+$|=|\d+\.\d)";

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
        value: compile(VALUE),
        not_a_value: compile(NOT_A_VALUE),
    }
});

/// Where the secrets are. The ranges may overlap.
pub fn find(text: &[u8]) -> Vec<Range<usize>> {
    let by_form =
        PATTERNS.forms.captures_iter(text).filter_map(|found| found.iter().skip(1).flatten().next());
    let by_form = by_form.filter(|secret| !names::holds_nothing(&String::from_utf8_lossy(secret.as_bytes())));
    let by_name = PATTERNS.name.find_iter(text).filter_map(|name| secret_after(text, name.range()));
    by_form.map(|secret| secret.range()).chain(by_name).collect()
}

fn secret_after(text: &[u8], name: Range<usize>) -> Option<Range<usize>> {
    let found = PATTERNS.value.captures(&text[name.end..])?;
    let bare = found.name("bare").filter(|bare| !PATTERNS.not_a_value.is_match(bare.as_bytes()));
    let value = found.name("double").or(found.name("single")).or(bare)?;
    let is_secret = if found.name("next").is_some() { names::is_secret_after } else { names::is_secret };
    is_secret(&String::from_utf8_lossy(&text[name.clone()]), &String::from_utf8_lossy(value.as_bytes()))
        .then(|| name.end + value.start()..name.end + value.end())
}
