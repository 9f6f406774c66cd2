//! Each way of running a step, against eager fp32 training from the same weights and batches.

use autotune::worker::protocol::{Event, Failure, MODELS};
use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::*;
use crate::{device, fault};

/// Settings from `name=value` words, small enough for a test.
fn settings(words: &str, device: Device) -> Settings {
    let words = format!("threads=1 batch_size=8 image_size=16 {words}");
    let pairs = words.split_whitespace().map(|word| word.split_once('=').unwrap());
    Settings::new(&pairs.map(|(name, value)| (name.into(), Value::parse(value))).collect(), device).unwrap()
}

/// The same images for one `seed`, whatever the layout.
fn batch(settings: &Settings, seed: u64) -> Batch {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut batch = Batch::fill(settings, |position, _| Ok(position % 4)).unwrap();
    let noise: Vec<f32> = (0..batch.images.numel()).map(|_| random.random_range(-1.0..1.0)).collect();
    let signal = batch.labels.view([-1, 1, 1, 1]) * 0.3;
    batch.images.copy_(&(Tensor::from_slice(&noise).view_as(&batch.images) + signal));
    batch
}

fn flat(tensors: &[Tensor]) -> Tensor {
    Tensor::cat(&tensors.iter().map(|tensor| tensor.detach().reshape([-1])).collect::<Vec<_>>(), 0)
}

struct Trained {
    trainer: Trainer,
    weight_change: Tensor,
    compiling: Vec<bool>,
}

fn train(model: &str, words: &str, device: Device, seeds: impl IntoIterator<Item = u64>) -> Trained {
    let settings = settings(words, device);
    let mut trainer = Trainer::new(model, 4, &settings, device, 1).unwrap();
    let before = flat(&trainer.model.weights);
    let step = |seed| trainer.step(&batch(&settings, seed)).unwrap().compiling;
    let compiling = seeds.into_iter().map(step).collect();
    let effective = trainer.effective().unwrap();
    for (name, value) in words.split_whitespace().map(|word| word.split_once('=').unwrap()) {
        assert!(effective.get(name).is_none_or(|got| got.to_string() == value), "{words}: {effective:?}");
    }
    assert_eq!(trainer.device(), device);
    Trained { weight_change: flat(&trainer.model.weights) - before, trainer, compiling }
}

/// The distance from `expected`, as a share of its length.
fn error(got: &Tensor, expected: &Tensor) -> f64 {
    ((got - expected).norm() / expected.norm()).double_value(&[])
}

/// Checks each case's weights and BatchNorm statistics against those of `base` alone.
fn check_against(base: &str, device: Device, cases: &[(&str, f64)]) {
    let eager = train("tiny-cnn", base, device, 0..8);
    for (words, tolerance) in cases {
        let other = train("tiny-cnn", &format!("{base} {words}"), device, 0..8);
        let weights = error(&other.weight_change, &eager.weight_change);
        let buffers = error(&flat(&other.trainer.model.buffers), &flat(&eager.trainer.model.buffers));
        assert!(weights < *tolerance && buffers < *tolerance, "{base} {words}: {weights}, {buffers}");
    }
}

fn gpu() -> Device {
    device::resolve(&"cuda".into()).unwrap().0
}

#[test]
fn every_mode_trains_to_the_weights_of_eager_fp32() {
    let cases = [
        ("compile=trace", 1e-4),
        ("channels_last=true", 1e-2),
        ("precision=bf16", 0.2),
        ("precision=fp16", 0.1),
        ("precision=bf16 compile=trace channels_last=true", 0.2),
        ("precision=fp16 compile=trace", 0.1),
    ];
    check_against("", Device::Cpu, &cases);
    check_against("grad_accumulation=2", Device::Cpu, &[("compile=trace", 1e-4), ("precision=fp16", 0.1)]);
}

#[test]
fn only_the_first_steps_of_a_trace_count_as_compiling() {
    let traced = train("tiny-cnn", "compile=trace", Device::Cpu, 0..6);
    assert_eq!(traced.compiling, [true, true, true, true, false, false]);
    assert!(traced.trainer.compile_time().unwrap() > Duration::ZERO);
    let eager = train("tiny-cnn", "", Device::Cpu, 0..2);
    assert_eq!((eager.compiling, eager.trainer.compile_time()), (vec![false; 2], None));
}

#[test]
fn accumulation_applies_the_mean_gradient_once() {
    let change = |words, seeds: &[u64]| train("tiny-cnn", words, Device::Cpu, seeds.to_vec()).weight_change;
    assert_eq!(change("grad_accumulation=2", &[0]).abs().max().double_value(&[]), 0.0);
    let mean = (change("", &[0]) + change("", &[1])) / 2.0;
    assert!(error(&change("grad_accumulation=2", &[0, 1]), &mean) < 1e-3);
    assert!(error(&change("grad_accumulation=2", &[0, 0, 1, 1]), &change("", &[0, 1])) < 1e-3);
}

/// Five steps take a trace through all of TorchScript's rewriting.
fn check_every_model(device: Device, words: &str, steps: u64) {
    for model in MODELS {
        let trained = train(model, &format!("batch_size=2 {words}"), device, 0..steps);
        let moved = trained.weight_change.norm().double_value(&[]);
        assert!(moved.is_finite() && moved > 0.0, "{model} {words}: {moved}");
    }
}

#[test]
fn every_model_steps() {
    check_every_model(Device::Cpu, "", 1);
}

#[test]
fn the_transformer_trains_through_a_trace_in_bf16() {
    let change = |words| train("vit-small", words, Device::Cpu, 0..4).weight_change;
    let traced = change("batch_size=2 precision=bf16 compile=trace");
    assert!(error(&traced, &change("batch_size=2 precision=bf16")) < 0.1);
}

#[test]
fn models_have_as_many_weights_as_their_references() {
    // torchvision's resnet18 and resnet50, and its VisionTransformer(224, 16, 12, 6, 384, 1536).
    for (name, expected) in [("resnet18", 11_689_512), ("resnet50", 25_557_032), ("vit-small", 22_050_664)] {
        let model = Model::new(name, 1000, &settings("image_size=224", Device::Cpu), Device::Cpu, 0).unwrap();
        assert_eq!(model.weights.iter().map(Tensor::numel).sum::<usize>(), expected, "{name}");
    }
}

#[test]
fn shapes_that_a_model_cannot_train_on_are_unsupported() {
    for (model, words, advice) in [
        ("vit-small", "image_size=15", "at least 16"),
        ("resnet9", "image_size=7", "at least 8"),
        ("tiny-cnn", "image_size=8 batch_size=1", "raise batch_size"),
        ("tiny-cnn", "image_size=8 batch_size=1 compile=trace", "raise batch_size"),
    ] {
        let settings = settings(words, Device::Cpu);
        let stepped =
            Trainer::new(model, 4, &settings, Device::Cpu, 0).and_then(|mut t| t.step(&batch(&settings, 0)));
        let event = fault::event(&stepped.err().unwrap());
        assert!(
            matches!(&event, Event::Failed { kind: Failure::Unsupported, message } if message.contains(advice))
        );
    }
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn cuda_modes_train_to_the_weights_of_eager_fp32() {
    // cuDNN may pick another algorithm for each run, and its convolutions use TF32 by default.
    let graphs = [("compile=cuda-graph", 0.05), ("compile=cuda-graph precision=fp16 pin_memory=true", 0.1)];
    check_against("", gpu(), &graphs);
    check_against("grad_accumulation=3", gpu(), &graphs);
    let cases = [
        ("pin_memory=true", 0.05),
        ("cudnn_benchmark=true", 0.05),
        ("channels_last=true", 0.05),
        ("compile=trace", 0.05),
        ("precision=tf32", 0.1),
        ("precision=fp16", 0.1),
        ("precision=bf16", 0.2),
        ("precision=bf16 compile=cuda-graph channels_last=true cudnn_benchmark=true", 0.2),
    ];
    check_against("", gpu(), &cases);
    let on = |device| train("tiny-cnn", "", device, 0..8).weight_change.to(Device::Cpu);
    assert!(error(&on(gpu()), &on(Device::Cpu)) < 0.1);
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn cuda_steps_every_model_in_every_compile_mode() {
    for mode in ["false", "trace", "cuda-graph"] {
        check_every_model(
            gpu(),
            &format!("compile={mode} precision=bf16 channels_last=true image_size=64"),
            5,
        );
    }
}

/// The phases of each step of `model`, timed from the first.
fn phases(model: &str, words: &str, device: Device, steps: usize) -> Vec<Phases> {
    let settings = settings(words, device);
    let (mut trainer, batch) = (Trainer::new(model, 4, &settings, device, 1).unwrap(), batch(&settings, 0));
    assert_eq!(trainer.step(&batch).unwrap().phases, None);
    trainer.time_phases();
    (0..steps).map(|_| trainer.step(&batch).unwrap().phases.unwrap()).collect()
}

#[test]
fn a_timed_step_has_only_the_phases_that_it_ran() {
    let ran = |phases: Phases| phases.parts().map(|(_, seconds)| seconds > 0.0);
    let steps: Vec<_> =
        phases("tiny-cnn", "grad_accumulation=2", Device::Cpu, 2).into_iter().map(ran).collect();
    assert_eq!(steps, [[false, true, true, false, true, false], [false, true, true, false, false, false]]);
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn cuda_work_is_not_blamed_on_the_copy() {
    let total = phases("resnet50", "batch_size=32 image_size=128", gpu(), 10)
        .into_iter()
        .reduce(Phases::plus)
        .unwrap();
    assert!(total.copy_s > 0.0 && total.copy_s < 0.5 * total.backward_s, "{total:?}");
}

#[test]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn cuda_running_out_of_memory_is_oom() {
    let error = Tensor::f_empty([1 << 40], (Kind::Float, gpu())).unwrap_err();
    assert!(matches!(fault::event(&error.into()), Event::Failed { kind: Failure::Oom, .. }));
}
