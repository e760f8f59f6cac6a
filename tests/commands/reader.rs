//! Files as people save them, files past the limits, and files that are damaged at random.

use std::{env, fs};

use berth::tools::files::{Assume, Installation, Loaded, parse};
use serde_json::{Value, json};

use crate::{SITE, berth};

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let translate = |bytes: &[u8]| berth("translate --to envoy -f site", &[("site", bytes)]).out;
    let objects: Vec<Value> = serde_saphyr::from_multiple(SITE).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let utf16 = format!("\u{feff}{SITE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{SITE}"),
        SITE.replace('\n', "\r\n"),
        format!("---\n# nothing\n---\n{SITE}---\n---\nnull\n"),
        SITE.trim_end().to_owned(),
        format!("{list:#}").replace("  ", "\t"),
        serde_saphyr::to_string(&list).unwrap(),
        objects.iter().map(|object| format!("{object:#}\n")).collect(),
    ];
    let clean = translate(SITE.as_bytes());
    assert!(clean.contains("port_value: 3000"), "{clean}");
    for (position, bytes) in texts.map(String::into_bytes).into_iter().chain([utf16]).enumerate() {
        assert!(translate(&bytes) == clean, "form {position}");
    }
}

#[test]
fn input_past_a_limit_is_refused_with_the_limit() {
    let layer = |n: usize| format!("l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 10].join(", "));
    for (text, cause) in [
        (
            format!("l0: &l0 [x]\n{}", (1..12).map(layer).collect::<String>()),
            "its aliases stand for more than",
        ),
        (
            format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), vec!["*a"; 5000].join(",")),
            "its aliases stand for more",
        ),
        ("[".repeat(100_000), "is nested too deep"),
        (r#"{"a":"#.repeat(100_000), "is nested too deep"),
        ("- ".repeat(100_000), "is nested too deep"),
        ("#".repeat((32 << 20) + 1), "is larger than 32 MiB"),
    ] {
        let run = berth("check -f big.yaml", &[("big.yaml", text.as_bytes())]);
        assert!(run.code == 1 && run.out.contains(cause), "{text:.40}: {run:?}");
    }
    assert!(berth("check -f /dev/zero", &[]).out.contains("is larger than 32 MiB"));
}

#[test]
fn a_deep_object_is_named_and_the_rest_of_its_file_is_still_checked() {
    let policy = "---\napiVersion: berth.dev/v1alpha1\nkind: SecurityPolicy\nmetadata: {name: deep}\nspec:\n  \
                  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: web}]\n  junk:";
    let block =
        |step: &str| (2..150).map(|level| format!("\n{}{step}", "  ".repeat(level))).collect::<String>();
    let flow = |depth: usize, gap: &str| {
        format!(" {}1{}", format!("{{\"a\":{gap}").repeat(depth), "}".repeat(depth))
    };
    let after = "\n---\napiVersion: v1\nkind: Service\n";
    for junk in [
        block("a:"),
        block("- a:"),
        block("a:") + " |\n" + &" ".repeat(400) + "b",
        flow(9_990, " "),
        flow(130, "\n    "),
    ] {
        let text = format!("{policy}{junk}{after}");
        let run = berth("check -f deep.yaml", &[("deep.yaml", text.as_bytes())]);
        let last = format!("deep.yaml:{}", text.lines().count() - 1);
        assert!(
            run.out.contains("SecurityPolicy default/deep") && run.out.contains("spec.junk"),
            "{junk:.40}: {run:?}"
        );
        assert!(run.code == 1 && run.out.contains(&last), "{junk:.40}: {last}: {run:?}");
    }
    let fields = format!(r#"{{"name": "a", "managedFields": [{{"fieldsV1":{}}}]}}"#, flow(1_000, ""));
    let secret = format!(r#"{{"apiVersion": "v1", "kind": "Secret", "metadata": {fields}}}"#);
    assert_eq!(berth("check -f deep.json", &[("deep.json", secret.as_bytes())]).code, 0);
}

const PIECES: [&str; 20] = [
    "null",
    "[]",
    "{}",
    "\"\"",
    "-1",
    "1e400",
    "99999999999999999999",
    "true",
    "*a",
    "&a ",
    "<<: ",
    "!!binary ",
    "\n---\n",
    "? ",
    "\t",
    "\u{feff}",
    "é\u{0}",
    "[[]]",
    "List",
    ".nan",
];

/// Half of the edits replace a word, so that most files still parse and reach the later stages.
fn damage(text: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let start = random.usize(..text.len());
    let word = text[start..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let piece = PIECES[random.usize(..PIECES.len())].as_bytes().to_vec();
    let other = random.usize(..text.len());
    let (length, replacement) = match random.u8(..6) {
        0..3 => (word, piece),
        3 => (1, vec![random.u8(..)]),
        4 => (0, text[other..].iter().take(random.usize(..80)).copied().collect()),
        _ => (text[start..].iter().take_while(|byte| **byte != b'\n').count(), Vec::new()),
    };
    text.splice(start..start + length, replacement);
}

#[test]
fn no_damage_to_a_file_panics_and_every_problem_is_on_one_of_its_lines() {
    let rounds = env::var("BERTH_READER_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap());
    let samples =
        ["examples/local/site.yaml", "tests/e2e/explain/site.yaml", "tests/e2e/isolation/generated.yaml"];
    let samples = samples.map(|path| fs::read(berth_testbed::repository().join(path)).unwrap());
    let mut translated = 0;
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut text = samples[random.usize(..samples.len())].clone();
        (0..random.u8(1..4)).for_each(|_| damage(&mut text, &mut random));
        let problems = match parse(&"file".into(), &text) {
            Err(problem) => vec![*problem],
            Ok(documents) => {
                translated += 1;
                Loaded::new(documents, "default", Installation::default().settings(None), Assume::Likely)
                    .problems
            }
        };
        let lines = text.split(|byte| b"\r\n".contains(byte)).count() as u32;
        for problem in problems {
            let is_placed = problem.line.is_none_or(|line| (1..=lines + 1).contains(&line));
            assert!(is_placed && !problem.to_string().contains(char::is_control), "seed {seed}: {problem:?}");
        }
    }
    assert!(translated > rounds / 5, "only {translated} files parsed");
}
