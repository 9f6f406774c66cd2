//! No trial harms the user's files, under any protection.

use crate::features;
use crate::project::{Project, text};

/// Whether this machine has the protection. If not, the test fails unless it may be skipped.
pub fn is_offered(method: &str) -> bool {
    let output = Project::new().tune(&[], &["true"]).env("AUTOTUNE_PROTECTION", method).output().unwrap();
    let refused = text(&output).contains(&format!("AUTOTUNE_PROTECTION={method}, but"));
    features::require(method, !refused)
}

pub fn offered_methods() -> Vec<&'static str> {
    ["overlay", "landlock", "redirect"].into_iter().filter(|method| is_offered(method)).collect()
}

fn check(method: &str) {
    let project = Project::new();
    for folder in ["project", "project/cleared", "project/kept", "home", "elsewhere", "linked"] {
        project.write(&format!("{folder}/model.pt"), "precious");
    }
    std::os::unix::fs::symlink("../linked", project.path("project/link")).unwrap();
    let files = || ["project", "home", "elsewhere", "linked"].map(|folder| project.files(folder));
    let (before, elsewhere) = (files(), project.path("elsewhere"));
    let script = ["python", "saves.py", elsewhere.to_str().unwrap(), "{image_size}"];
    let mut command = project.tune(&["num_workers=0,1", "image_size=1,2"], &script);
    let said = project.measure(command.env("AUTOTUNE_PROTECTION", method).env("HOME", project.path("home")));

    assert!(said.contains(&format!("File protection: {method}")), "{said}");
    assert_eq!(files(), before);
    project.assert_each_trial_said("saved");
    let logs = project.logs();
    assert_eq!([logs.matches("built early").count(), logs.matches("built late").count()], [1, 1], "{logs}");
    // The validation probe makes a script reach its saving code, which redirection protects only in
    // part.
    assert!(method != "redirect" || !project.path("project/out/logs/validation-0.log").exists());
    let left =
        project.files("tmp").into_keys().filter(|path| !path.to_string_lossy().contains("torchinductor"));
    assert_eq!(left.collect::<Vec<_>>(), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn overlays_keep_files_intact_and_share_caches() {
    if is_offered("overlay") {
        check("overlay");
    }
}

#[test]
fn landlock_keeps_files_intact_and_shares_caches() {
    if is_offered("landlock") {
        check("landlock");
    }
}

#[test]
fn redirection_keeps_files_intact_and_shares_caches() {
    check("redirect");
}

#[test]
fn a_launchers_own_writes_do_no_harm() {
    for method in ["overlay", "landlock"].into_iter().filter(|method| is_offered(method)) {
        let project = Project::new();
        let before = project.files("project");
        let mut command = project.tune(&[], &["sh", "-c", "rm train.py && echo > saves.py && ls"]);
        let said = text(&command.env("AUTOTUNE_PROTECTION", method).output().unwrap());
        assert_eq!(project.files("project"), before);
        let expected = if method == "overlay" { "on_cuda.py" } else { "AUTOTUNE_PROTECTION=redirect" };
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn compile_caches_that_do_not_exist_yet_work_and_leave_the_home_folder_alone() {
    for method in offered_methods() {
        let project = Project::new();
        project.write("project/compiles.py", include_str!("../scripts/compiles.py"));
        let mut command = project.tune(&[], &["python", "compiles.py"]);
        command.env("AUTOTUNE_PROTECTION", method).env("HOME", project.path("home"));
        let said = text(&command.output().unwrap());
        assert!(said.contains("all caches work"), "{method}: {said}");
        assert!(project.files("home").is_empty(), "{method}");
    }
}

#[test]
fn a_command_that_submits_work_to_slurm_is_refused_before_it_can() {
    let project = Project::new();
    for name in ["srun", "sbatch"] {
        project.write(&format!("bin/{name}"), "#!/bin/sh\necho submitted\n");
        let runnable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        std::fs::set_permissions(project.path(&format!("bin/{name}")), runnable).unwrap();
    }
    project.write("project/launch.py", "import subprocess\nsubprocess.run(['sbatch', 'job.sh'], check=True)");
    let (slurm, checkout) = (project.path("bin"), env!("CARGO_MANIFEST_DIR"));
    let path = format!("{}:{checkout}/.venv/bin:{}", slurm.display(), std::env::var("PATH").unwrap());
    for script in [
        &["srun", "python", "train.py"][..],
        &["sh", "-c", "srun python train.py"],
        &["sh", "-c", "python launch.py"],
    ] {
        let output = project.tune(&[], script).env("PATH", &path).output().unwrap();
        let said = text(&output);
        assert_eq!(output.status.code(), Some(2), "{said}");
        assert!(said.contains("add --slurm") && !said.contains("submitted"), "{said}");
    }
}

#[test]
fn a_script_that_refuses_its_own_earlier_output_is_not_shown_it() {
    let project = Project::new();
    project.measure(
        &mut project.tune(&["image_size=1,2"], &["python", "train.py", "own-folder", "{image_size}"]),
    );
    assert!(project.trials().iter().any(|row| row["image_size"] == "2"));
}

#[test]
fn killed_workers_leave_no_batches_in_shared_memory() {
    let project = Project::new();
    project.measure(&mut project.tune(&["num_workers=0,1"], &["python", "train.py", "named-batches"]));
    let logs = project.logs();
    let workers: Vec<&str> = logs.lines().filter_map(|line| line.strip_prefix("worker ")).collect();
    assert!(!workers.is_empty(), "{logs}");
    for entry in std::fs::read_dir("/dev/shm").unwrap() {
        let name = entry.unwrap().file_name().to_string_lossy().into_owned();
        assert!(!workers.iter().any(|pid| name.starts_with(&format!("torch_{pid}_"))), "{name}");
    }
}

#[test]
fn a_general_folder_that_the_cache_variables_name_is_protected_and_still_caches() {
    let variables = "HF_HOME TORCH_HOME HF_HUB_CACHE HF_DATASETS_CACHE XDG_CACHE_HOME TRITON_CACHE_DIR \
        TORCHINDUCTOR_CACHE_DIR TORCH_EXTENSIONS_DIR UV_CACHE_DIR CUDA_CACHE_PATH";
    for method in offered_methods() {
        let project = Project::new();
        project.write("project/fills_caches.py", include_str!("../scripts/fills_caches.py"));
        ["me/last.pt", "me/checkpoints/last.pt"].iter().for_each(|name| project.write(name, "precious"));
        let (before, general) = (project.files("me"), project.path("me"));
        let script = ["python", "fills_caches.py", general.to_str().unwrap()];
        let mut command = project.tune(&["num_workers=0,1"], &script);
        command.envs(variables.split(' ').map(|name| (name, &general)));
        project.measure(command.env("AUTOTUNE_PROTECTION", method));

        assert_eq!(project.files("me"), before, "{method}");
        let logs = project.logs();
        let counts = ["downloading", "compiling"].map(|word| logs.matches(word).count());
        assert!(counts == [1, 3] && logs.matches("saved").count() > 1, "{method}: {logs}");
    }
}
