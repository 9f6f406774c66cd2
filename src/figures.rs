//! Numbers as people read them.

/// About four significant digits.
pub fn rate(per_s: f64) -> String {
    significant(per_s, 4)
}

/// About three.
pub fn rough_rate(per_s: f64) -> String {
    significant(per_s, 3)
}

/// A round number on an axis.
pub fn tick(value: f64) -> String {
    let text = significant(value, 6);
    let plain = text.contains('.') && !text.contains('e');
    if plain { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
}

/// Rounds to `digits`, in scientific notation only when the number would take a dozen digits.
fn significant(value: f64, digits: i32) -> String {
    let magnitude = if value == 0.0 { 0 } else { value.abs().log10().floor() as i32 };
    if !(-8..12).contains(&magnitude) {
        return format!("{value:.2e}");
    }
    let decimals = (digits - 1 - magnitude).max(0) as usize;
    format!("{value:.decimals$}")
}

/// The two largest units.
pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match whole {
        0..10 => format!("{:.1} s", seconds.max(0.0)),
        10..120 => format!("{whole} s"),
        120..3600 => format!("{} min {} s", whole / 60, whole % 60),
        3600..172_800 => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
        _ => format!("{} d {} h", whole / 86_400, whole % 86_400 / 3600),
    }
}

/// At least this long, as an option takes it.
pub fn option_time(seconds: f64) -> String {
    let (size, unit) = match seconds {
        ..120.0 => (1.0, "s"),
        ..36_000.0 => (60.0, "m"),
        _ => (3600.0, "h"),
    };
    format!("{}{unit}", (seconds / size).ceil())
}

/// A loss, with about four significant digits.
pub fn loss(value: f64) -> String {
    significant(value, 4)
}

/// A time that may be far below a second.
pub fn brief(seconds: f64) -> String {
    match 1e3 * seconds {
        ..0.995 => format!("{:.2} ms", 1e3 * seconds.max(0.0)),
        millis @ ..9.95 => format!("{millis:.1} ms"),
        millis @ ..999.5 => format!("{millis:.0} ms"),
        _ => duration(seconds),
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_and_large_numbers_stay_readable() {
        assert_eq!([0.21769, 12.345, 987.65, 54321.0].map(rate), ["0.2177", "12.35", "987.6", "54321"]);
        assert_eq!(
            [1.26, 61.0, 200.0, 7500.0, 200_000.0].map(duration),
            ["1.3 s", "61 s", "3 min 20 s", "2 h 5 min", "2 d 7 h"]
        );
    }
}
