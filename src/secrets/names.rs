//! Decides from the name of a flag, key or variable whether its value is a secret.

/// Endings of a name's last word, as in `PGPASSWORD`, that leave no doubt.
const PASSWORD_ENDINGS: [&str; 4] = ["password", "passwd", "passphrase", "secret"];
/// Words before `key` or `token` that make it a credential and not, say, a dictionary's key.
const CREDENTIAL_WORDS: [&str; 23] = [
    "access",
    "account",
    "api",
    "app",
    "auth",
    "bearer",
    "client",
    "comet",
    "encryption",
    "github",
    "hf",
    "hub",
    "kaggle",
    "license",
    "neptune",
    "openai",
    "private",
    "refresh",
    "roboflow",
    "secret",
    "session",
    "subscription",
    "wandb",
];
/// Words before `token` that make it an entry of a vocabulary.
const VOCABULARY_WORDS: [&str; 16] = [
    "blank",
    "bos",
    "class",
    "cls",
    "end",
    "eos",
    "image",
    "initializer",
    "mask",
    "pad",
    "per",
    "sep",
    "special",
    "start",
    "stop",
    "unk",
];
/// A flag that starts with one of these is a switch, so the word after it is not its value.
const SWITCH_WORDS: [&str; 4] = ["ask", "no", "use", "with"];
const EMPTY_VALUES: [&str; 6] = ["", "true", "false", "none", "null", "???"];
/// A file that holds a secret is not itself one.
const FILE_ENDINGS: [&str; 5] = [".json", ".pem", ".txt", ".yaml", ".yml"];
/// A shorter value of a plain `--token` is more likely a word of a vocabulary.
const SHORTEST_TOKEN: usize = 6;
const SHORTEST_RANDOM: usize = 16;

/// Whether `value` is a secret when it is given as `name`.
pub fn is_secret(name: &str, value: &str) -> bool {
    if holds_nothing(value) {
        return false;
    }
    let mut words = words(name);
    words.pop_if(|word| word == "id");
    let Some(last) = words.pop() else { return false };
    let before = words.last().map_or("", String::as_str);
    if PASSWORD_ENDINGS.iter().any(|ending| last.ends_with(ending)) {
        return true;
    }
    let number = value.parse::<f64>().is_ok() && value.len() < SHORTEST_RANDOM;
    // `PWD` alone is the working folder, and `--second-pass 1` has no password.
    if ["pwd", "pass"].contains(&last.as_str()) {
        return !number
            && !value.starts_with('/')
            && (last == "pwd" || value.len() >= SHORTEST_TOKEN)
            && !value.bytes().all(|byte| byte.is_ascii_lowercase());
    }
    if number || value.starts_with(['<', '[']) || FILE_ENDINGS.iter().any(|ending| value.ends_with(ending)) {
        return false;
    }
    let is_credential = |noun: &str| {
        let qualifier = last.strip_suffix(noun).map(|joined| if joined.is_empty() { before } else { joined });
        qualifier.is_some_and(|qualifier| CREDENTIAL_WORDS.contains(&qualifier))
    };
    match last.as_str() {
        _ if is_credential("key") || is_credential("token") => true,
        "token" => !VOCABULARY_WORDS.contains(&before) && value.len() >= SHORTEST_TOKEN,
        "auth" | "credential" | "credentials" => value.contains(':') || looks_random(value),
        "key" | "pat" | "sig" | "signature" => looks_random(value),
        _ => false,
    }
}

/// Whether the word that follows `flag` on a command line is a secret.
pub fn is_secret_after(flag: &str, value: &str) -> bool {
    let is_switch = words(flag).first().is_some_and(|word| SWITCH_WORDS.contains(&word.as_str()));
    flag.starts_with('-')
        && !flag.contains('=')
        && !value.starts_with("--")
        && !is_switch
        && is_secret(flag, value)
}

/// Whether a value is empty or already masked, or stands for one given elsewhere: `{knob}`, `$VARIABLE`.
pub fn holds_nothing(value: &str) -> bool {
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.starts_with('{') || name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    });
    EMPTY_VALUES.iter().any(|empty| value.eq_ignore_ascii_case(empty))
        || is_variable
        || value.starts_with('{') && value.ends_with('}')
        || value.bytes().all(|byte| byte == b'*')
        || super::holds_mask(value)
}

/// Whether a value has a long run of letters and digits, which a name such as `layer_12.attention` lacks.
fn looks_random(value: &str) -> bool {
    let mixed = |run: &str| run.contains(|c: char| c.is_ascii_digit()) && run.contains(char::is_alphabetic);
    value.split(['_', '.', ' ']).any(|run| run.len() >= SHORTEST_RANDOM && mixed(run))
}

/// The words of `--hf-token`, `WANDB_API_KEY`, `+db.password` or `apiKey`, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower_case = false;
    for letter in name.chars() {
        if after_lower_case && letter.is_uppercase() {
            spaced.push(' ');
        }
        after_lower_case = letter.is_lowercase();
        spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}
