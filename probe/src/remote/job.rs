//! Runs the lines of `hostcap maintain` on hosts, through the script `job.sh`.

use hostcap_compute::analysis::maintain::JobState;

use super::{Destination, Options, new_mark, run_script};

/// One run of a plan, on hosts that ssh reaches.
pub struct Jobs {
    /// The plan's ID.
    pub plan: String,
    /// The ID in the run's record.
    pub run: String,
    /// How to reach the hosts.
    pub options: Options,
}

impl Jobs {
    /// Takes the plan for this run on a host. If another run has it, this gives the command that takes
    /// it from that one.
    pub fn claim(&self, host: &Destination) -> Result<Option<String>, String> {
        let (word, _) = self.ask(host, "run", "", "true")?;
        Ok((word == "taken")
            .then(|| format!("rm -r /tmp/hostcap-plan-{}, on each host", self.plan)))
    }

    /// Removes all that the run has left on a host.
    pub fn release(&self, host: &Destination) -> Result<(), String> {
        self.ask(host, "release", "", "").and_then(success)
    }

    /// Runs lines, and waits for them.
    pub fn run(&self, host: &Destination, lines: &str) -> Result<(), String> {
        let done = self.ask(host, "run", "", lines).and_then(success);
        done.map_err(|cause| format!("{}: {cause}", host.name()))
    }

    /// Starts lines that go on without the connection, unless a job of this name has been asked about.
    pub fn launch(&self, host: &Destination, job: &str, lines: &str) -> Result<(), String> {
        self.ask(host, "launch", job, lines).and_then(success)
    }

    /// Asks about a job.
    pub fn poll(&self, host: &Destination, job: &str) -> Result<JobState, String> {
        let answer = self.ask(host, "poll", job, "")?;
        Ok(match &*answer.0 {
            "unknown" => JobState::Unknown,
            "running" => JobState::Running,
            "taken" => return success(answer).map(|()| JobState::Running),
            _ => JobState::Ended(success(answer).err()),
        })
    }

    /// Gives the script's word, and the output after it.
    fn ask(
        &self,
        host: &Destination,
        verb: &str,
        name: &str,
        lines: &str,
    ) -> Result<(String, String), String> {
        let (mark, options) = (new_mark(), self.options.for_host(Some(host)));
        let variables = [
            ("mark", &*mark),
            ("plan", &self.plan),
            ("run", &self.run),
            ("verb", verb),
            ("name", name),
            ("lines", lines),
            (
                "uri",
                options.libvirt_uri.as_deref().unwrap_or("qemu:///system"),
            ),
        ];
        let output = run_script(Some(host), &variables, include_str!("job.sh"), &options)?;
        let answer = output
            .split_once(&format!("\n{mark} "))
            .and_then(|(_, it)| it.split_once('\n'));
        let (word, rest) = answer.ok_or("its shell gave no answer")?;
        let lines = rest.lines().map(str::trim).filter(|line| !line.is_empty());
        Ok((word.to_owned(), Vec::from_iter(lines).join("; ")))
    }
}

fn success((word, output): (String, String)) -> Result<(), String> {
    match &*word {
        "0" => Ok(()),
        "taken" => Err("another run of this plan has claimed the host".to_owned()),
        "killed" => Err("its process was ended".to_owned()),
        status if output.is_empty() => Err(format!("its commands ended with the status {status}")),
        _ => Err(output),
    }
}
