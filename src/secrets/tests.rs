//! What is masked, and what is left alone. Every secret here is made up.

use super::*;

fn script(command: &str) -> Workload {
    let command = shlex::split(command).unwrap();
    Workload::Script(Script {
        command,
        env: Default::default(),
        folder: "/project".into(),
        ..Script::default()
    })
}

fn masked_command(command: &str) -> String {
    let workload = script(command);
    let Workload::Script(masked) = Secrets::of(&workload, []).mask_workload(&workload) else {
        unreachable!()
    };
    masked.command.join(" ")
}

#[test]
fn a_secret_in_a_command_is_masked_by_its_name_or_its_form() {
    let token = format!("hf_{}", "madeUp".repeat(6));
    for (command, expected) in [
        ("--hf-token abc --lr 1", "--hf-token <masked> --lr 1"),
        ("--password='two words'", "--password=<masked>"),
        ("--db-password 1 --epochs 1", "--db-password <masked> --epochs 1"),
        (
            "+logger.wandb.api_key=made-up ++hub.token=made-up-too",
            "+logger.wandb.api_key=<masked> ++hub.token=<masked>",
        ),
        (
            "env PGPASSWORD=plum AWS_SECRET_ACCESS_KEY=/made+up python",
            "env PGPASSWORD=<masked> AWS_SECRET_ACCESS_KEY=<masked> python",
        ),
        ("--apiKey plum --key 0123456789abcdef0123", "--apiKey <masked> --key <masked>"),
        ("--db postgres://me:p@ss@db.example/x", "--db postgres://me:<masked>@db.example/x"),
        ("https://data.example/x?token=made-up&part=2", "https://data.example/x?token=<masked>&part=2"),
        (
            "sh -c 'HF_TOKEN=plum python a.py --password pear -v'",
            "sh -c HF_TOKEN=<masked> python a.py --password <masked> -v",
        ),
        (r#"--config '{"api_key": "plum", "lr": 1}'"#, r#"--config {"api_key": "<masked>", "lr": 1}"#),
        (&format!("a.py {token}"), "a.py <masked>"),
    ] {
        assert_eq!(masked_command(command), expected);
    }
}

#[test]
fn the_words_of_machine_learning_are_not_secrets() {
    for command in [
        "--tokenizer bert-base-uncased --max-tokens 512 --key-dim 64 --tokens-per-batch 4096",
        "--pad-token [PAD] --eos_token endoftext --token cls --pad_token_id 50256 --mask-token <mask>",
        "--key image --label-key layer_12.attention.output --sort_key=length --monkey business",
        "--use-auth-token train.py --hf-token --fast --token-file /run/token --api-key keys.json",
        "--hf-token {token} hub.token=${oc.env:HF_TOKEN} password=null --second-pass backward",
        "--revision 0123456789abcdef0123456789abcdef01234567 --out hf_checkpoints --task sk-learn-baseline-of-the-paper",
        "--url http://host.example:8080/a@b git@host.example:me/repo.git PWD=/home/me",
    ] {
        assert_eq!(masked_command(command), command);
    }
}

#[test]
fn what_a_script_prints_is_masked_and_its_traceback_stays_readable() {
    let secrets = Secrets::of(&script("a.py --password plum --hf-token made-up-and-rather-long"), []);
    for (printed, expected) in [
        ("plum, but no plumber", "<masked>, but no plumber"),
        ("cut short: made-up-and-rath", "cut short: <masked>"),
        ("Namespace(api_key='pear', lr=0.1)", "Namespace(api_key='<masked>', lr=0.1)"),
        ("['--client-secret', 'pear', '-v']", "['--client-secret', '<masked>', '-v']"),
        ("db:\n  password: pear\n", "db:\n  password: <masked>\n"),
        ("Authorization: Bearer made.up.1234567", "Authorization: Bearer <masked>"),
    ] {
        assert_eq!([secrets.mask(printed), secrets.mask(expected)], [expected; 2]);
    }
    let harmless = "login(token=args.token, api_key=os.environ['K'])\nKeyError: 'label'\nms/token: 12.5ms, the token expired";
    assert_eq!(secrets.mask(harmless), harmless);
}

#[test]
fn a_file_keeps_its_length_and_its_other_bytes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, b"\xff password=plum \x00").unwrap();
    Secrets::NONE.mask_file(file.path()).unwrap();
    assert_eq!(fs::read(&file).unwrap(), b"\xff password=**** \x00");
}

#[test]
fn secrets_in_code_are_masked_in_the_forms_that_people_write() {
    for line in [
        r#"os.environ["KAGGLE_KEY"] = "madeUp""#,
        r#"api_key: str = "madeUp""#,
        r#"hub_token: Optional[str] = 'madeUp'"#,
        r#"os.environ.setdefault("AWS_SECRET_ACCESS_KEY", "madeUp/K7")"#,
        r#"key = os.getenv("WANDB_API_KEY", "madeUp")"#,
        r#"key = os.environ.get("HF_TOKEN") or "madeUp""#,
        "parser.add_argument(\n    \"--db-password\",\n    type=str,\n    default=\"madeUp\",\n)",
        r#"os.system("export HF_TOKEN=madeUp")"#,
        "x = 1  # password: madeUp",
        "!wandb login --relogin madeUp0123456789",
        "%env KAGGLE_KEY=madeUp",
        "%env WANDB_API_KEY madeUp",
        "!huggingface-cli login --token madeUp1",
        "!curl -u me:madeUp https://data.example/x",
    ] {
        let as_json = format!("    {},", serde_json::Value::from(format!("{line}\n")));
        for (text, syntax) in [(line, Syntax::Python), (&as_json, Syntax::Notebook)] {
            let masked = Secrets::NONE.mask_source(text, syntax);
            assert!(!masked.contains("madeUp") && masked.contains(MASK), "{masked}");
        }
    }
}

#[test]
fn variables_in_code_are_no_secrets() {
    for line in [
        "+    token = start_token",
        "login(token=my_token, password=db_password)",
        "def decode(token: Tensor, api_key: str, secret=shared_secret):",
        r#"parser.add_argument("--hf-token", type=str, default=None)"#,
        r#"os.environ["HF_TOKEN"] = hub_token"#,
        r#"needed = ["HF_TOKEN", "WANDB_API_KEY"]"#,
        r#"IMAGE_KEY = "pixel_values""#,
    ] {
        let as_json = format!("    {},", serde_json::Value::from(format!("{line}\n")));
        assert_eq!(Secrets::NONE.mask_source(line, Syntax::Python), line);
        assert_eq!(Secrets::NONE.mask_source(&as_json, Syntax::Notebook), as_json);
    }
}
