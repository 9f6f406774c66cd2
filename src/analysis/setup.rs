//! What a sweep ran on and how, as named facts that people read and `compare` tells apart.

use bytesize::ByteSize;

use crate::journal::Record;
use crate::space::describe;
use crate::workload::Workload;

/// The workload in one line.
pub fn subject(workload: &Workload) -> String {
    match workload {
        Workload::Native { model, data: Some(data) } => format!("{model} on {}", data.display()),
        Workload::Native { model, data: None } => format!("{model} on generated images"),
        Workload::Script(script) => script.command.join(" "),
        Workload::Replay { table } => format!("a replay of {}", table.display()),
    }
}

pub fn facts(record: &Record) -> Vec<(String, String)> {
    let (environment, plan) = (&record.environment, &record.plan);
    let (machine, device) = (&environment.machine, &environment.device);
    let size = |bytes: Option<u64>| bytes.map(|bytes| ByteSize(bytes).to_string());
    let baseline = record.baseline_trials().next();
    let cudnn_tf32 = baseline.and_then(|trial| trial.outcome.ready.as_ref()?.cudnn_tf32);
    let mut facts = vec![
        ("workload", Some(subject(&plan.workload))),
        ("device", Some(device.id.to_string())),
        ("GPU", device.name.clone().filter(|_| device.id.is_accelerator())),
        ("GPU memory", size(device.memory_bytes)),
        ("torch", device.torch_version.clone()),
        ("cuDNN's TF32", cudnn_tf32.map(|on| if on { "on, also with fp32" } else { "off" }.to_owned())),
        ("CPU", machine.cpu.clone()),
        ("usable cores", Some(machine.cores.to_string())),
        ("slots", machine.share.map(|share| format!("{}, sharing {} cores", share.slots, share.of_cores))),
        ("ranks", Some(record.ranks()).filter(|&ranks| ranks > 1).map(|ranks| ranks.to_string())),
        ("memory", size(machine.memory_bytes)),
        ("free /dev/shm", size(machine.shm_bytes)),
        ("system", Some(machine.os.clone())),
        ("file protection", environment.protection.clone()),
        ("autotune", Some(environment.autotune_version.clone())),
        ("strategy", Some(plan.search.strategy.to_string())),
        ("seed", Some(plan.search.seed.to_string())),
        ("baseline", Some(describe(&plan.baseline))),
    ];
    if let Workload::Script(script) = &plan.workload {
        let variables: Vec<String> =
            script.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let variables = Some(variables.join(" ")).filter(|text| !text.is_empty());
        facts.splice(1..1, [("folder", Some(script.folder.display().to_string())), ("variables", variables)]);
    }
    let known = facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let sources = environment
        .sources
        .iter()
        .map(|(file, sum)| (format!("checksum of {file}"), format!("{:08x}", sum.content)));
    known.chain(sources).collect()
}
