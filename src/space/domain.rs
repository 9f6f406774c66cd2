//! The set of configurations that a sweep may try, held without enumerating it.

use std::collections::BTreeSet;

use rand::Rng;
use serde::{Deserialize, Serialize};

use super::knob::{self, Effect, Memory, Stage, StepPart};
use super::{Config, Value};

pub const MAX_KNOBS: usize = 64;
/// The most values that one knob may have.
pub const MAX_LEVELS: usize = 10_000;

/// One knob of a space.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub name: String,
    /// Never empty and never repeating. Numbers are in ascending order.
    pub levels: Vec<Value>,
    pub effect: Effect,
    /// The half of the pipeline whose speed it sets; `None` for both, or when unknown.
    pub stage: Option<Stage>,
    /// The index of a value that only the baseline has. The search never proposes it.
    pub baseline_only: Option<usize>,
}

impl Axis {
    /// `levels` must not be empty.
    pub fn new(name: &str, levels: &[Value], effect: Effect, stage: Option<Stage>) -> Self {
        let mut seen = BTreeSet::new();
        let levels = levels.iter().filter(|v| seen.insert(*v)).cloned().collect();
        let mut axis = Self { name: name.to_owned(), levels, effect, stage, baseline_only: None };
        if axis.is_numeric() {
            axis.levels.sort();
        }
        axis
    }

    /// The same axis, with the baseline's `value` added if it is missing.
    pub fn admitting(self, value: &Value) -> Self {
        if self.level_of(value).is_some() {
            return self;
        }
        let levels = [self.levels.as_slice(), std::slice::from_ref(value)].concat();
        let mut axis = Self::new(&self.name, &levels, self.effect, self.stage);
        axis.baseline_only = axis.level_of(value);
        axis
    }

    pub fn is_numeric(&self) -> bool {
        self.levels.iter().all(|level| level.as_number().is_some())
    }

    pub fn level_of(&self, value: &Value) -> Option<usize> {
        self.levels.iter().position(|level| level == value)
    }

    pub fn memory(&self) -> Memory {
        knob::find(&self.name).map_or(Memory::Unknown, |row| row.memory)
    }

    pub fn part(&self) -> StepPart {
        let of_stage = match self.stage {
            Some(Stage::Loader) => StepPart::Loading,
            Some(Stage::Model) => StepPart::Model,
            None => StepPart::All,
        };
        knob::find(&self.name).map_or(of_stage, |row| row.part)
    }

    /// The levels that the search may use.
    pub fn choices(&self) -> Vec<usize> {
        (0..self.levels.len()).filter(|&level| Some(level) != self.baseline_only).collect()
    }
}

/// An axis and one of its levels.
pub type Level = (usize, usize);

/// One level for each axis of a space.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Point(pub Vec<usize>);

impl Point {
    /// The combination number `index` of each axis's `levels`, where the first axis changes fastest.
    pub fn nth(levels: &[Vec<usize>], mut index: usize) -> Self {
        let digit = |levels: &Vec<usize>| {
            let level = levels[index % levels.len()];
            index /= levels.len();
            level
        };
        Self(levels.iter().map(digit).collect())
    }

    /// Each axis's index with its level.
    pub fn levels(&self) -> impl Iterator<Item = Level> {
        self.0.iter().copied().enumerate()
    }

    /// The number of knobs in which two points differ.
    pub fn changes(&self, other: &Self) -> usize {
        self.0.iter().zip(&other.0).filter(|(own, theirs)| own != theirs).count()
    }

    /// This point with `level` on `axis`.
    pub fn with(&self, axis: usize, level: usize) -> Self {
        let mut point = self.clone();
        point.0[axis] = level;
        point
    }
}

/// The product of some axes, or the part of it that a recorded table covers.
#[derive(Clone, Debug)]
pub struct Space {
    axes: Vec<Axis>,
    baseline: Point,
    /// Sorted.
    rows: Option<Vec<Point>>,
    /// The axes and levels that change the recipe although their knob as a whole does not.
    other_recipe: BTreeSet<Level>,
    /// The winner with another recipe may have another image size.
    pub may_resize: bool,
}

impl Space {
    pub fn new(axes: Vec<Axis>, baseline: Point) -> Self {
        Self { axes, baseline, rows: None, other_recipe: BTreeSet::new(), may_resize: false }
    }

    /// The same space with no points but `rows`.
    pub fn restricted(self, rows: BTreeSet<Point>) -> Self {
        let rows = rows.into_iter().filter(|row| self.uses_choices(row)).collect();
        Self { rows: Some(rows), ..self }
    }

    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    /// What the gain is measured against. It need not be a point that the search may propose.
    pub fn baseline(&self) -> &Point {
        &self.baseline
    }

    pub fn axis_index(&self, name: &str) -> Option<usize> {
        self.axes.iter().position(|axis| axis.name == name)
    }

    pub fn value(&self, point: &Point, name: &str) -> Option<&Value> {
        self.axis_index(name).map(|axis| &self.axes[axis].levels[point.0[axis]])
    }

    pub fn config(&self, point: &Point) -> Config {
        let pairs = self.axes.iter().zip(&point.0);
        pairs.map(|(axis, &level)| (axis.name.clone(), axis.levels[level].clone())).collect()
    }

    /// The point of `config`, if the axes hold all of its values.
    pub fn point(&self, config: &Config) -> Option<Point> {
        let levels = self.axes.iter().map(|axis| axis.level_of(config.get(&axis.name)?));
        levels.collect::<Option<_>>().map(Point)
    }

    /// Maps equivalent points to one. With `num_workers` at 0 the workers' settings have no effect, so
    /// they are reset to the baseline's.
    pub fn canonical(&self, mut point: Point) -> Point {
        for axis in self.idle_axes(&point) {
            point.0[axis] = self.baseline.0[axis];
        }
        point
    }

    /// Whether the search may propose `point`.
    pub fn contains(&self, point: &Point) -> bool {
        match &self.rows {
            Some(rows) => rows.binary_search(point).is_ok(),
            None => self.uses_choices(point) && self.canonical(point.clone()) == *point,
        }
    }

    /// The axes on which two points differ.
    pub fn differences(&self, a: &Point, b: &Point) -> impl Iterator<Item = &Axis> {
        self.axes.iter().enumerate().filter(|&(index, _)| a.0[index] != b.0[index]).map(|(_, axis)| axis)
    }

    /// Whether two points do the same work per sample, so that their rates compare.
    pub fn same_work(&self, a: &Point, b: &Point) -> bool {
        self.differences(a, b).all(|axis| axis.effect < Effect::Work)
    }

    /// Whether `point` trains by the baseline's recipe.
    pub fn keeps_recipe(&self, point: &Point) -> bool {
        self.keeps_batches(point) && self.other_recipe.iter().all(|&(axis, level)| point.0[axis] != level)
    }

    /// Whether `point` trains on the baseline's batches.
    pub fn keeps_batches(&self, point: &Point) -> bool {
        self.differences(point, &self.baseline).all(|axis| axis.effect < Effect::Samples)
    }

    /// Whether `point` makes as many steps of an epoch as the baseline.
    pub fn keeps_steps(&self, point: &Point) -> bool {
        self.differences(point, &self.baseline).all(|axis| axis.effect != Effect::Batch)
    }

    /// Whether the samples of `point` hold something else than the baseline's.
    pub fn changes_samples(&self, point: &Point) -> bool {
        self.differences(point, &self.baseline)
            .any(|axis| matches!(axis.effect, Effect::Samples | Effect::Work))
    }

    /// Whether `point` may be the winner with another recipe.
    pub fn may_be_best(&self, point: &Point) -> bool {
        let is_open = |axis: &Axis| self.may_resize && axis.name == knob::IMAGE_SIZE;
        self.differences(point, &self.baseline).all(|axis| axis.effect < Effect::Work || is_open(axis))
    }

    /// Marks a value whose rounding harms this model.
    pub fn count_as_other_recipe(&mut self, name: &str, value: &Value) {
        let axis = self.axis_index(name);
        self.other_recipe.extend(axis.and_then(|axis| Some((axis, self.axes[axis].level_of(value)?))));
    }

    /// Whether `point` needs at least the memory of `other`.
    pub fn is_no_lighter(&self, point: &Point, other: &Point) -> bool {
        self.axes.iter().zip(point.0.iter().zip(&other.0)).all(|(axis, (&own, &theirs))| {
            own == theirs || axis.memory().is_no_lighter(&axis.levels[own], &axis.levels[theirs])
        })
    }

    /// The number of points, up to `u128::MAX`.
    pub fn size(&self) -> u128 {
        if let Some(rows) = &self.rows {
            return rows.len() as u128;
        }
        let product = |skip: &[usize]| {
            let axes = self.axes.iter().enumerate().filter(|(index, _)| !skip.contains(index));
            axes.fold(1u128, |size, (_, axis)| size.saturating_mul(axis.choices().len() as u128))
        };
        let inline = self.axis_index(knob::NUM_WORKERS).and_then(|workers| {
            let zero = self.axes[workers].level_of(&Value::Int(0))?;
            self.axes[workers].choices().contains(&zero).then_some(workers)
        });
        let Some(workers) = inline else { return product(&[]) };
        let mut idle = self.worker_axes();
        idle.push(workers);
        let counts = self.axes[workers].choices().len() as u128 - 1;
        product(&[workers]).saturating_mul(counts).saturating_add(product(&idle))
    }

    /// Every point, lazily and in a fixed order. Check [`Self::size`] before collecting.
    pub fn points(&self) -> Box<dyn Iterator<Item = Point> + '_> {
        if let Some(rows) = &self.rows {
            return Box::new(rows.iter().cloned());
        }
        let choices: Vec<Vec<usize>> = self.axes.iter().map(Axis::choices).collect();
        let total = choices.iter().fold(1usize, |size, c| size.saturating_mul(c.len()));
        Box::new((0..total).filter_map(move |index| {
            let point = Point::nth(&choices, index);
            let first = self.idle_axes(&point).iter().all(|&a| point.0[a] == choices[a][0]);
            first.then(|| self.canonical(point))
        }))
    }

    /// A random point, or `None` if there are none.
    pub fn sample(&self, rng: &mut impl Rng) -> Option<Point> {
        use rand::seq::IndexedRandom;
        if let Some(rows) = &self.rows {
            return rows.choose(rng).cloned();
        }
        let levels = self.axes.iter().map(|axis| axis.choices().choose(rng).copied());
        Some(self.canonical(Point(levels.collect::<Option<_>>()?)))
    }

    fn uses_choices(&self, point: &Point) -> bool {
        let idle = self.idle_axes(point);
        let mut axes = self.axes.iter().enumerate();
        axes.all(|(i, axis)| axis.baseline_only != Some(point.0[i]) || idle.contains(&i))
    }

    fn worker_axes(&self) -> Vec<usize> {
        knob::NEED_WORKERS.iter().filter_map(|name| self.axis_index(name)).collect()
    }

    fn idle_axes(&self, point: &Point) -> Vec<usize> {
        let inline = self.value(point, knob::NUM_WORKERS) == Some(&Value::Int(0));
        if inline && self.rows.is_none() { self.worker_axes() } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn axis(name: &str, levels: &[i64]) -> Axis {
        let levels: Vec<Value> = levels.iter().map(|&level| level.into()).collect();
        Axis::new(name, &levels, Effect::None, None)
    }

    #[test]
    fn prefetching_is_not_searched_without_workers() {
        let axes =
            vec![axis("num_workers", &[0, 2, 4]), axis("prefetch_factor", &[2, 4]), axis("x", &[1, 2])];
        let space = Space::new(axes, Point(vec![0, 1, 0]));
        let points: BTreeSet<Point> = space.points().collect();
        assert_eq!((points.len(), space.points().count(), space.size()), (10, 10, 10));
        assert!(points.iter().all(|point| space.contains(point)));
        assert!(!space.contains(&Point(vec![0, 0, 0])));
    }

    #[test]
    fn a_baseline_outside_the_listed_values_does_not_grow_the_grid() {
        let batch = axis("batch_size", &[64, 16, 64]).admitting(&32.into());
        let space = Space::new(vec![batch], Point(vec![1]));
        let sizes: Vec<Value> = space.points().map(|p| space.config(&p)["batch_size"].clone()).collect();
        assert_eq!(sizes, [16.into(), 64.into()]);
        assert_eq!(space.config(space.baseline())["batch_size"], 32.into());
    }

    #[test]
    fn a_vast_space_is_counted_without_being_listed() {
        let levels: Vec<i64> = (0..1000).collect();
        let space = Space::new(["a", "b", "c", "d"].map(|n| axis(n, &levels)).to_vec(), Point(vec![0; 4]));
        assert_eq!(space.size(), 1_000_000_000_000);
    }
}
