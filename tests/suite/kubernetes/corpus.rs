//! What a live KubeVirt did, as recorded beside the corpus.

use std::process::Command;

use crate::support::{Run, corpus};

#[test]
#[ignore = "needs the corpus and Python"]
fn corpus_situations_of_a_live_kubevirt_end_as_hostcap_says() {
    let cases = corpus("../cases");
    let mut runner = Command::new("python3");
    runner
        .arg(cases.join("run"))
        .arg(env!("CARGO_BIN_EXE_hostcap"));
    let run = Run::of(runner.args(["live", "kubernetes"].map(|it| cases.join(it)))).exits(0);
    println!("{}", run.stdout);
}
