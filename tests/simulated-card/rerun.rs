//! Gives a test that calls libtorch itself, or starts the native worker, a CUDA card.

use std::path::Path;
use std::process::Command;
use std::{env, thread};

/// Says that the process has a card already. The kit of `scripts/gpu-check` sets it too.
const HAS_CARD: &str = "AUTOTUNE_TEST_HAS_CARD";

/// Runs `body`, which must be the whole of the calling test, where there is a card. The simulated
/// one can only be loaded as a process starts, so the test is run again in a new process.
pub fn with_card(body: impl FnOnce()) {
    if env::var_os(HAS_CARD).is_some() {
        return body();
    }
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    let output = Command::new(checkout.join("tests/simulated-card/with-card"))
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().expect("a test's thread has the test's name")])
        .env("PYTHON", checkout.join(".venv/bin/python"))
        .env(HAS_CARD, "1")
        .env_remove("CUDA_VISIBLE_DEVICES")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("ok. 1 passed"), "{said}");
}
