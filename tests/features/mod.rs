//! Makes a test fail on a machine that lacks something it needs, unless that is expressly allowed.

/// A comma-separated list of `overlay`, `landlock`, `unshare` and `cores`.
const VARIABLE: &str = "AUTOTUNE_TEST_SKIP";

/// Whether to run the checks that need `feature`. Panics if it is missing and may not be skipped.
pub fn require(feature: &str, present: bool) -> bool {
    let skipped = std::env::var(VARIABLE).unwrap_or_default();
    assert!(
        present || skipped.split(',').any(|name| name.trim() == feature),
        "this machine lacks `{feature}`; add it to {VARIABLE} to skip the checks that need it"
    );
    present
}
