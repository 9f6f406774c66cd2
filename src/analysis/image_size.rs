//! How a script with no `{image_size}` in its command gets another size: the harness scales its transforms, or else its
//! own options are passed.

use crate::journal::Record;
use crate::protocol::trial::SizeOption;
use crate::space::{Config, knob};

/// What a run needs for the image size of its configuration. At the script's own size it needs nothing.
#[derive(Debug, Default, PartialEq)]
pub struct Resizing {
    /// The size from which the harness is to scale the transforms.
    pub own_size: Option<i64>,
    /// The words to add to the command.
    pub arguments: Vec<String>,
}

impl Resizing {
    pub fn of(record: &Record, config: &Config) -> Self {
        let size = |config: &Config| config.get(knob::IMAGE_SIZE)?.as_int();
        let Some((own, wanted)) = size(&record.plan.own).zip(size(&record.plan.to_set(config))) else {
            return Self::default();
        };
        match options(record) {
            [] => Self { own_size: Some(own), arguments: Vec::new() },
            options => Self { own_size: None, arguments: SizeOption::arguments(options, own, wanted) },
        }
    }
}

/// Empty unless the size goes through the script's options, so that each size needs a launch.
pub fn options(record: &Record) -> &[SizeOption] {
    record.inspected().and_then(|outcome| outcome.ready.as_deref()).map_or(&[], |ready| &ready.size_options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_keep_their_ratio_to_the_image_size() {
        let options = [("--crop", 224), ("data.resize", 256)];
        let options = options.map(|(name, length)| SizeOption { name: name.to_owned(), length });
        assert_eq!(SizeOption::arguments(&options, 224, 160), ["--crop=160", "data.resize=183"]);
    }
}
