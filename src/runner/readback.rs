//! Compares what a trial asked for with what its worker says took effect.

use crate::protocol::trial::Ready;
use crate::space::{Config, Value, knob};

/// Why the trial would measure something other than `asked`, if it would.
pub fn mismatch(asked: &Config, ready: &Ready) -> Option<String> {
    let inline = ready.effective.get(knob::NUM_WORKERS) == Some(&Value::Int(0));
    let acts = |name: &str| !(ready.inert.contains_key(name) || inline && knob::NEED_WORKERS.contains(&name));
    asked.iter().filter(|(name, _)| acts(name)).find_map(|(name, wanted)| match ready.effective.get(name) {
        Some(got) if satisfies(name, wanted, got) => None,
        Some(got) => Some(format!("{name}={wanted} did not take effect: the trial ran with {got}")),
        None => Some(format!("{name}={wanted} could not be read back from the trial")),
    })
}

fn satisfies(name: &str, wanted: &Value, got: &Value) -> bool {
    let compiles = |value: &Value| name == knob::COMPILE && value.as_bool() != Some(false);
    let any_mode =
        wanted.as_bool() == Some(true) || wanted.as_text() == Some("default") && got.as_bool() == Some(true);
    wanted == got || any_mode && compiles(got)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(words: &str) -> Config {
        words
            .split(' ')
            .filter_map(|word| word.split_once('='))
            .map(|(k, v)| (k.to_owned(), Value::parse(v)))
            .collect()
    }

    #[test]
    fn only_what_took_effect_is_measured() {
        for (asked, effective, accepted) in [
            ("precision=bf16", "precision=bf16 threads=2", true),
            ("precision=bf16", "precision=fp32", false),
            ("precision=bf16", "", false),
            ("compile=true", "compile=trace", true),
            ("compile=true", "compile=false", false),
            ("compile=default", "compile=true", true),
            ("compile=cuda-graph", "compile=trace", false),
            ("prefetch_factor=8", "num_workers=0 prefetch_factor=2", true),
            ("prefetch_factor=8", "num_workers=1 prefetch_factor=2", false),
        ] {
            let ready = Ready { effective: config(effective), ..Ready::default() };
            assert_eq!(mismatch(&config(asked), &ready).is_none(), accepted, "{asked} / {effective}");
        }
    }
}
