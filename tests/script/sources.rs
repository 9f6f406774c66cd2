//! A result is not shown again once a file that the script depends on has changed.

use crate::project::{Project, text};

#[test]
fn a_changed_module_or_configuration_is_named_and_data_is_not() {
    let project = Project::new();
    project.write("project/configured.py", include_str!("../scripts/configured.py"));
    let sources = ["parts/model.py", "cfg.yaml", "conf/size/1.yaml", "conf/size/2.yaml"];
    let write = |name: &str, content| project.write(&format!("project/{name}"), content);
    let others = ["data/sample.json", "state.json", "parts/unused.py", "conf/size/3.yaml"];
    sources.iter().chain(&others).for_each(|name| write(name, "[1.0]"));
    let script = ["python", "configured.py", "--config=cfg.yaml", "{image_size}"];
    let tune = || project.tune(&["image_size=1,2"], &script);
    project.measure(&mut tune());
    let journal = std::fs::read_to_string(project.path("project/out/journal.jsonl")).unwrap();
    assert_eq!(journal.matches("\"parts/model.py\":").count(), 1);

    others.iter().for_each(|name| write(name, "[2.0]"));
    for name in sources {
        write(name, "[2.0]");
        let output = tune().output().unwrap();
        let said = text(&output);
        assert!(said.contains(&format!("error: {name} has changed since the sweep")), "{said}");
        assert!(output.status.code() == Some(2) && said.contains("To measure again, add --fresh"), "{said}");
        write(name, "[1.0]");
    }

    write("configured.py", "");
    std::fs::remove_file(project.path("project/cfg.yaml")).unwrap();
    for command in ["run", "verify"] {
        let said = text(&project.autotune().args([command, "out"]).output().unwrap());
        assert!(said.contains("cfg.yaml (now missing) and configured.py have changed since"), "{said}");
        assert!(said.contains("repeat the sweep's command with --fresh"), "{said}");
    }
}
