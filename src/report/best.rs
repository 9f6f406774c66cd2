//! `best.toml`: the settings of both winners.

use anyhow::Result;

use crate::analysis::{Summary, Verdict, Winner};

pub fn toml(summary: &Summary) -> Result<String> {
    let section = |name: &str, meaning: &str, winner: &Winner| -> Result<String> {
        let verdict = match (winner.verdict, winner.speedup) {
            (Verdict::Faster, Some(speedup)) => {
                format!("Proven {:.2}x as fast as the baseline.", speedup.ratio)
            }
            (Verdict::NoProvenGain, _) => "No gain was proven, so this is the baseline.".to_owned(),
            _ => "Not confirmed by repeated runs.".to_owned(),
        };
        let caution = if winner.changes_recipe {
            "\n# It changes the recipe: the learning rate needs a look."
        } else {
            ""
        };
        Ok(format!("# {meaning} {verdict}{caution}\n[{name}]\n{}", toml::to_string(&winner.setting.config)?))
    };
    let same_recipe =
        section("best_same_recipe", "Trains by the baseline's recipe.", &summary.best_same_recipe)?;
    Ok(format!("{same_recipe}\n{}", section("best", "May change the batch size.", &summary.best)?))
}
