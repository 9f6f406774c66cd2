//! The native worker as a process, driven over its socket.
#![cfg(feature = "native")]

#[path = "simulated-card/rerun.rs"]
mod rerun;

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{self, Child, Stdio};
use std::time::Duration;

use autotune::worker::protocol::{self, Command, Event, Failure, NativeJob, Probe, Ready, Start, Step};
use autotune::worker::{Config, Value, knob};
use tempfile::TempDir;

fn config(words: &str) -> Config {
    let pairs = words.split_whitespace().map(|word| word.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.into(), Value::parse(value))).collect()
}

struct Worker {
    child: Child,
    socket: UnixStream,
    lines: Lines<BufReader<UnixStream>>,
}

/// Everything that a worker sent, up to some step.
#[derive(Default)]
struct Burst {
    ready: Ready,
    steps: Vec<Step>,
    losses: Vec<f64>,
    peak_gpu_bytes: u64,
    allocated_gpu_bytes: Option<u64>,
}

impl Worker {
    fn send(&mut self, command: &Command) {
        writeln!(self.socket, "{}", serde_json::to_string(command).unwrap()).unwrap();
    }

    fn event(&mut self) -> Event {
        serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap()
    }

    fn burst(&mut self, steps: usize) -> Burst {
        let mut burst = Burst::default();
        while burst.steps.len() < steps {
            match self.event() {
                Event::Ready(ready) => burst.ready = *ready,
                Event::Steps { steps } if !burst.ready.effective.is_empty() => burst.steps.extend(steps),
                Event::Losses { values } => burst.losses.extend(values),
                Event::GpuMemory { peak_bytes, allocated_bytes } => {
                    (burst.peak_gpu_bytes, burst.allocated_gpu_bytes) = (peak_bytes, allocated_bytes);
                }
                Event::Phases(_) => {}
                other => panic!("{other:?}"),
            }
        }
        burst
    }

    /// The failure, which must be all that the worker has to say.
    fn failure(mut self) -> (Failure, String) {
        let Event::Failed { kind, message } = self.event() else { panic!("the worker did not fail") };
        let mut printed = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut printed).unwrap();
        assert!(!printed.contains("panicked") && !message.contains('\n'), "{printed}{message}");
        (kind, message)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// A job on a few small images, with a cache folder of its own.
struct Bench {
    folder: TempDir,
    job: NativeJob,
    hide_gpus: bool,
}

impl Bench {
    fn new(device: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let data = folder.path().join("data");
        for number in 0..24 {
            let path = data.join(format!("{}/{number}.jpg", number % 3));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let paint = |x, y| [(80 * (number % 3)) as u8, (x * number) as u8, y as u8].into();
            image::RgbImage::from_fn(32, 32, paint).save(path).unwrap();
        }
        let index = folder.path().join("index");
        let job = NativeJob { model: "tiny-cnn".into(), data: Some(data), device: device.into(), index };
        Self { folder, job, hide_gpus: false }
    }

    fn prepared(device: &str) -> Self {
        let bench = Self::new(device);
        let event = bench.prepare().event();
        assert!(matches!(event, Event::Prepared { samples: 24, classes: 3, .. }), "{event:?}");
        bench
    }

    fn spawn(&self, command: &Command) -> Worker {
        let sockets = TempDir::new().unwrap();
        let listener = UnixListener::bind(sockets.path().join("socket")).unwrap();
        let timeout = Duration::from_secs(180);
        rustix::net::sockopt::set_socket_timeout(
            &listener,
            rustix::net::sockopt::Timeout::Recv,
            Some(timeout),
        )
        .unwrap();
        // `scripts/gpu-check` may run this file's tests on another machine than built them.
        let built = OsString::from(env!("CARGO_BIN_EXE_autotune-native"));
        let child = process::Command::new(std::env::var_os("AUTOTUNE_TEST_WORKER").unwrap_or(built))
            .env(protocol::SOCKET_VARIABLE, sockets.path().join("socket"))
            .env("XDG_CACHE_HOME", self.folder.path())
            .envs(self.hide_gpus.then_some(("CUDA_VISIBLE_DEVICES", "")))
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let socket = listener.accept().unwrap().0;
        socket.set_read_timeout(Some(timeout)).unwrap();
        let mut worker = Worker { child, lines: BufReader::new(socket.try_clone().unwrap()).lines(), socket };
        assert_eq!(worker.event(), Event::Hello { protocol: protocol::VERSION, pid: worker.child.id() });
        worker.send(command);
        worker
    }

    fn prepare(&self) -> Worker {
        self.spawn(&Command::Prepare(self.job.clone()))
    }

    fn start(&self, words: &str, probe: Option<Probe>) -> Worker {
        let config = config(&format!("threads=1 batch_size=8 image_size=16 {words}"));
        self.spawn(&Command::Start(Box::new(Start {
            config,
            probe,
            seed: 1,
            shuffle_seed: 2,
            inspect: false,
            native: Some(self.job.clone()),
            script: Default::default(),
        })))
    }
}

fn assert_effective(burst: &Burst, words: &str) {
    for (name, value) in config(words) {
        assert_eq!(burst.ready.effective.get(&name), Some(&value), "{name}");
    }
}

#[test]
fn the_loss_falls_on_generated_images_which_are_made_once_and_mended() {
    let mut bench = Bench::new("cpu");
    bench.job.data = None;
    for mut worker in [bench.prepare(), bench.prepare()] {
        assert!(matches!(worker.event(), Event::Prepared { samples: 1280, classes: 10, .. }));
        assert!(worker.child.wait().unwrap().success());
    }
    let class = bench.folder.path().join("autotune/images-1/class-0");
    let (kept, lost) = (class.join("000.jpg"), class.join("001.jpg"));
    let written = |path: &Path| path.metadata().unwrap().modified().unwrap();
    let before = (written(&kept), fs::read(&lost).unwrap());
    fs::remove_file(&lost).unwrap();
    bench.prepare().event();
    assert!(before == (written(&kept), fs::read(&lost).unwrap()));

    let losses = bench.start("batch_size=64", None).burst(20).losses;
    assert_eq!(losses.len(), protocol::COMPARED_STEPS);
    assert!(losses[15] < 0.8 * losses[0], "{losses:?}");
}

#[test]
fn absent_knobs_take_the_announced_defaults() {
    let bench = Bench::new("cpu");
    let Event::Prepared { mut defaults, inert, device, .. } = bench.prepare().event() else { panic!() };
    let mut native: Vec<_> = knob::TABLE.iter().filter(|knob| knob.native).map(|knob| knob.name).collect();
    native.sort_unstable();
    assert_eq!(defaults.keys().collect::<Vec<_>>(), native);
    assert_eq!(inert.keys().collect::<Vec<_>>(), [knob::CUDNN_BENCHMARK, knob::PIN_MEMORY]);
    assert_eq!((device.id, device.cpu_reason), ("cpu".into(), None));

    let start = Start {
        config: Config::new(),
        probe: None,
        seed: 0,
        shuffle_seed: 0,
        inspect: false,
        native: Some(bench.job.clone()),
        script: Default::default(),
    };
    let Event::Ready(ready) = bench.spawn(&Command::Start(Box::new(start))).event() else { panic!() };
    defaults.remove(knob::PREFETCH_FACTOR);
    assert_eq!((ready.effective, ready.inert), (defaults, inert));
}

#[test]
fn an_inspection_profiles_the_files_unless_they_are_cached() {
    let bench = Bench::prepared("cpu");
    let loading = |words| {
        let mut worker = bench.start(words, None);
        worker.send(&Command::Inspect { reads: false, waits_for_data: false });
        loop {
            if let Event::Inspection(found) = worker.event() {
                return found.loading;
            }
        }
    };
    let profile = loading("num_workers=1").unwrap();
    let size = fs::metadata(bench.folder.path().join("data/0/12.jpg")).unwrap().len();
    assert!((12 * size..48 * size).contains(&profile.data_bytes.unwrap()), "{profile:?}");
    assert!(profile.slowest.is_some() && profile.sample_s > 0.0, "{profile:?}");
    assert_eq!(loading("cache=memory"), None);
}

#[test]
fn each_knob_is_reported_as_it_took_effect() {
    let words = "num_workers=2 prefetch_factor=3 cache=memory threads=3 precision=bf16 channels_last=true \
                 batch_size=5 grad_accumulation=3 image_size=12";
    let burst = Bench::prepared("cpu").start(&format!("{words} compile=true pin_memory=true"), None).burst(6);
    assert_effective(&burst, &format!("{words} compile=trace pin_memory=false"));
    let expected = protocol::Loader {
        wave: 6,
        queue: 6,
        batches_per_epoch: None,
        samples_per_epoch: Some(24),
        batch_bytes: Some(5 * (3 * 12 * 12 * 4 + 8)),
        streams: false,
        ..Default::default()
    };
    assert_eq!(burst.ready.loader, Some(expected));
    assert!(burst.ready.compile_s.unwrap() > 0.0);
    for (number, step) in burst.steps.iter().enumerate() {
        assert!(step.samples == 5 && step.synced && step.queued.unwrap() <= 6, "{step:?}");
        assert!(0.0 < step.wait_s && step.wait_s < step.duration_s, "{step:?}");
        assert_eq!((step.one_off, step.epoch_start), (number < 4, number == 0));
    }
}

#[test]
fn each_probe_runs_its_half_alone() {
    let bench = Bench::prepared("cpu");
    let loader = bench.start("num_workers=1", Some(Probe::Loader)).burst(20);
    assert!(loader.losses.is_empty() && !loader.ready.effective.contains_key(knob::PRECISION));

    let mut worker = bench.start("num_workers=1", Some(Probe::Model));
    let model = worker.burst(20);
    assert!(model.losses[12] < model.losses[0] && model.ready.loader.unwrap().queue == 0);
    fs::remove_dir_all(bench.job.data.as_ref().unwrap()).unwrap();
    // With the files gone, a worker that still loaded would report them or fail.
    let mut later = 0;
    while later < 300 {
        match worker.event() {
            Event::Steps { steps } => later += steps.len(),
            Event::Phases(_) => {}
            other => panic!("the model probe read a file: {other:?}"),
        }
    }
}

#[test]
fn missing_cuda_is_an_error_when_asked_for_and_a_reason_otherwise() {
    let names_cause = |text: &str| text.contains("CUDA_VISIBLE_DEVICES") || text.contains("without CUDA");
    let (kind, message) = Bench { hide_gpus: true, ..Bench::new("cuda") }.prepare().failure();
    assert!(kind == Failure::Unsupported && names_cause(&message), "{message}");
    let bench = Bench { hide_gpus: true, ..Bench::new("auto") };
    let Event::Prepared { device, .. } = bench.prepare().event() else { panic!() };
    assert!(
        device.id == "mps".into() || (device.id == "cpu".into() && names_cause(&device.cpu_reason.unwrap()))
    );
}

#[test]
fn what_cannot_run_fails_in_one_line() {
    let bench = Bench::prepared("cpu");
    for (words, expected, cause) in [
        ("precision=tf32", Failure::Unsupported, "needs a CUDA device"),
        ("compile=cuda-graph", Failure::Unsupported, "needs a CUDA device"),
        ("batch_size=0", Failure::Unsupported, "batch_size = 0"),
        ("fused_optimizer=true", Failure::Unsupported, "no knob `fused_optimizer`"),
        ("batch_size=16000000 image_size=8192", Failure::Oom, "memory"),
    ] {
        let (kind, message) = bench.start(words, None).failure();
        assert!(kind == expected && message.contains(cause), "{words}: {kind:?}, {message}");
    }
}

#[test]
fn the_worker_ends_when_its_socket_closes() {
    let bench = Bench::prepared("cpu");
    let mut worker = bench.start("num_workers=2", None);
    worker.burst(1);
    worker.socket.shutdown(std::net::Shutdown::Both).unwrap();
    assert!(worker.child.wait().unwrap().success());
}

/// Checks that the knobs take effect on the card, which is waited for only on request.
fn check_on_card(words: &str) {
    let bench = Bench::prepared("auto");
    let mut worker = bench.start(&words.replace("cuda-graph", "true"), None);
    worker.send(&Command::Sync { step: 200, stride: 7 });
    let burst = worker.burst(400);
    assert_effective(&burst, words);
    let device = &burst.ready.device;
    assert!(device.id == "cuda:0".into() && device.name.is_some(), "{device:?}");
    assert!((1..device.memory_bytes.unwrap()).contains(&burst.peak_gpu_bytes));
    assert!((1..=burst.peak_gpu_bytes).contains(&burst.allocated_gpu_bytes.unwrap()));
    let synced = burst.steps.iter().enumerate().filter(|(_, step)| step.synced);
    assert_eq!(synced.map(|(number, _)| number).collect::<Vec<_>>(), [0, 200]);
    assert!(burst.losses.len() == protocol::COMPARED_STEPS && burst.losses[15] < burst.losses[0]);
}

#[test]
fn cuda_knobs_take_effect_in_the_worker() {
    rerun::with_card(|| {
        check_on_card("pin_memory=false cudnn_benchmark=false precision=tf32 compile=false");
        check_on_card("pin_memory=true cudnn_benchmark=true precision=fp16 channels_last=true num_workers=2");
    });
}

#[test]
#[ignore = "CUDA graphs need a real card: scripts/gpu-check"]
fn cuda_graphs_take_effect_in_the_worker() {
    check_on_card(
        "pin_memory=true cudnn_benchmark=true precision=fp16 compile=cuda-graph channels_last=true num_workers=2",
    );
}
