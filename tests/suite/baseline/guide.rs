use std::path::Path;
use std::process::Command;

use crate::support::{Run, repository};

/// Runs each `$` line of a page's console blocks, and finds the lines under it in its output.
fn follow(page: &str) -> usize {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let programs = Path::new(env!("CARGO_BIN_EXE_hostcap")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let blocks = text.split("```console").skip(1);
    let blocks = blocks.map(|rest| rest.split("```").next().unwrap());
    let mut followed = 0;
    for step in blocks.flat_map(|block| block.split("\n$ ").skip(1)) {
        let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
        let run = Run::of(
            Command::new("bash")
                .args(["-c", line])
                .env("PATH", &path)
                .current_dir(&dir),
        );
        assert!(matches!(run.code, Some(0 | 1)), "{line}: {run:#?}");
        let mut rest = run.stdout.as_str();
        for part in shown.split('…').map(|part| part.trim_matches('\n')) {
            let found = rest.split_once(part);
            rest = found
                .unwrap_or_else(|| panic!("{line}: no {part:?} in:\n{rest}"))
                .1;
        }
        followed += 1;
    }
    followed
}

#[test]
#[ignore = "needs jq"]
fn the_guide_shows_real_output() {
    assert!(follow("docs/guide.md") > 10);
}

#[test]
fn the_readme_shows_real_output() {
    assert!(follow("README.md") > 0);
}
