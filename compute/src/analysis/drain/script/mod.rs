//! A plan as what to apply: Kubernetes objects, or lines for a shell.

mod action;
mod kubernetes;
mod libvirt;
mod nova;
mod proxmox;

use std::collections::BTreeMap;
use std::fmt::Display;

pub use action::Action;

use super::{Blocked, Drain, PlannedMove, Shutdown, Wave};
use crate::analysis::Cause;
use crate::text::some_of;
use crate::vm::Vm;

/// How long a guest may take to shut down. One that installs updates needs minutes.
const POWER_SECONDS: u32 = 600;
/// The last words of a restart that failed after its VM had been stopped.
pub(crate) const WAS_STOPPED: &str = "the VM was stopped, and did not start on its target";

/// What carries a plan out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool<'t> {
    /// VirtualMachineInstanceMigrations.
    KubeVirt,
    /// VirtualMachineOperations.
    Deckhouse,
    /// `qm migrate`, `pct migrate` and `ha-manager` lines.
    Proxmox,
    /// `virsh migrate` lines, or `openstack server migrate` for Nova's instances.
    Libvirt {
        /// How to reach a target, with `{host}` for its name.
        uri: &'t str,
    },
}

/// How to print a plan.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScriptOptions<'t> {
    /// Only the first wave, and then the hosts to plan next. No later wave can be had alone, since
    /// it holds only after the earlier waves of this very plan.
    pub first_only: bool,
    /// The value of a label that tells this plan's Kubernetes objects from those of any other.
    pub plan: &'t str,
}

/// A plan has a VM that the tool does not manage, or whose name the tool cannot take.
#[derive(Debug, thiserror::Error)]
#[error("{vm} {problem}")]
pub struct WrongTool {
    vm: String,
    problem: String,
}

struct Script<'t> {
    tool: Tool<'t>,
    plan: &'t str,
    names_targets: bool,
    text: String,
    /// The lines that follow must not run as long as something is blocked.
    is_commented_out: bool,
}

impl Drain<'_> {
    /// The plan as a file for `tool`, with comments for what a person does in between.
    pub fn script(&self, tool: Tool, options: ScriptOptions) -> Result<String, WrongTool> {
        let ScriptOptions { first_only, plan } = options;
        let mut script = Script {
            tool,
            plan,
            names_targets: self.unnamed_targets.is_none(),
            text: String::new(),
            is_commented_out: false,
        };
        match tool {
            Tool::KubeVirt | Tool::Deckhouse => {
                script.explain_objects(self.unnamed_targets.as_deref())
            }
            Tool::Proxmox => {}
            Tool::Libvirt { .. } => libvirt::NOTES.iter().for_each(|it| script.comment(it)),
        }
        for Cause { finding, vms } in &self.warnings {
            let warning = finding.naming_up_to(3);
            script.comment(format_args!("Warning for {}: {warning}", some_of(vms, 3)));
        }
        let mut blocked = BTreeMap::<_, Vec<_>>::new();
        for vm in &self.blocked {
            blocked.entry(vm.wave).or_default().push(vm);
        }
        // What has no wave, such as VMs that could not be listed, may be on the hosts of any.
        let anywhere = blocked.remove(&None).unwrap_or_default();
        anywhere.iter().for_each(|it| script.name_blocked(it));
        let shown = if first_only { 1 } else { usize::MAX };
        for (wave, number) in self.waves.iter().zip(1..).take(shown) {
            script.comment("");
            script.comment(format_args!(
                "Wave {number} of {}: {}",
                self.waves.len(),
                wave.hosts.join(", ")
            ));
            let left = blocked.remove(&Some(number)).unwrap_or_default();
            left.iter().for_each(|it| script.name_blocked(it));
            script.wave(wave, number, &[&left[..], &anywhere].concat())?;
        }
        if let Some(rebalance) = self
            .rebalance
            .as_ref()
            .filter(|_| self.waves.len() <= shown)
        {
            script.comment("");
            script.comment("After the last wave, these moves even out the load.");
            script.steps(&rebalance.moves, self.waves.len() + 1)?;
        }
        if first_only {
            let left = self.waves.iter().skip(1).flat_map(|wave| &wave.hosts);
            let left = Vec::from_iter(left.copied()).join(",");
            script.comment("");
            script.comment("Then plan again for exactly these hosts, unless there is none.");
            script.comment(format_args!("Hosts left: {left}"));
        }
        Ok(script.text)
    }
}

impl Script<'_> {
    fn is_for_kubectl(&self) -> bool {
        matches!(self.tool, Tool::KubeVirt | Tool::Deckhouse)
    }

    /// A line break in a name would end the comment, so such characters are escaped.
    fn comment(&mut self, text: impl Display) {
        let is_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
        let escaped = |c: char| {
            if is_break(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        };
        let line = format!(
            "# {}",
            text.to_string().chars().map(escaped).collect::<String>()
        );
        self.text += line.trim_end();
        self.text.push('\n');
    }

    fn name_blocked(&mut self, blocked: &Blocked) {
        self.comment(format_args!("BLOCKED: {}: {}", blocked.vm, blocked.cause));
    }

    fn wave(&mut self, wave: &Wave, number: usize, blocked: &[&Blocked]) -> Result<(), WrongTool> {
        let (hosts, is_blocked) = (wave.hosts.join(", "), !blocked.is_empty());
        if self.is_for_kubectl() {
            self.comment(format_args!("First cordon {hosts}."));
        }
        let (by_ha, asked): (Vec<_>, Vec<_>) =
            wave.moves.iter().cloned().partition(|it| it.returns);
        self.steps(&asked, number)?;
        for quorum in &wave.quorums {
            self.comment(format_args!(
                "QUORUM: {} ({})",
                quorum.message, quorum.remedy
            ));
        }
        if wave.costs_quorum() || blocked.iter().any(|it| it.serves_disks()) {
            self.comment(format_args!("Stop here, and do not take {hosts} down."));
            // A caller may go on to the maintenance if the last line succeeds.
            if !self.is_for_kubectl() {
                self.line("false");
            }
            return Ok(());
        }
        if is_blocked {
            self.comment(format_args!(
                "Do not go on while anything that is BLOCKED may be on {hosts}."
            ));
        }
        let (restarted, off): (Vec<_>, Vec<_>) = wave.shut_down.iter().partition(|it| it.at_once);
        restarted.into_iter().try_for_each(|it| self.restart(it))?;
        off.iter().try_for_each(|it| self.power(it, false))?;
        // In maintenance, HA would send a blocked guest to any node.
        self.is_commented_out = is_blocked;
        self.set_maintenance(wave, true);
        self.steps(&by_ha, number)?;
        self.is_commented_out = false;
        if self.is_for_kubectl() {
            self.explain_drain(wave);
        } else {
            self.comment(format_args!(
                "On {hosts}, go on only once this prints nothing:"
            ));
            self.line(match self.tool {
                Tool::Proxmox => proxmox::IS_EMPTY,
                _ => libvirt::IS_EMPTY,
            });
            self.comment(format_args!(
                "Now maintain {hosts}, and go on when all is up again."
            ));
        }
        self.is_commented_out = is_blocked;
        self.set_maintenance(wave, false);
        self.is_commented_out = false;
        for planned in by_ha.iter().filter(|_| !is_blocked) {
            self.line(&proxmox::wait(
                planned.definition,
                self.tool.id_of(planned.definition)?,
                planned.source,
            )?);
        }
        off.iter().try_for_each(|it| self.power(it, true))
    }

    fn steps(&mut self, moves: &[PlannedMove], wave: usize) -> Result<(), WrongTool> {
        for moves in moves.chunk_by(|a, b| (a.step, a.from) == (b.step, b.from)) {
            let PlannedMove { step, from, .. } = moves[0];
            self.comment(format_args!("Step {wave}-{step}, on {from}:"));
            moves
                .iter()
                .try_for_each(|planned| self.migrate(planned, wave))?;
        }
        Ok(())
    }

    fn set_maintenance(&mut self, wave: &Wave, is_on: bool) {
        let is_used = self.tool == Tool::Proxmox;
        for node in wave.ha_nodes.iter().filter(|_| is_used) {
            self.comment(match is_on {
                true => format!("On any node, keep HA's guests off {node}:"),
                false => format!("On any node, let HA use {node} again:"),
            });
            self.line(&proxmox::maintenance(node, is_on));
        }
    }

    fn migrate(&mut self, planned: &PlannedMove, wave: usize) -> Result<(), WrongTool> {
        let action = self.tool.migration(planned, self.names_targets)?;
        if planned.restart {
            self.comment(format_args!(
                "{} is a container, and is down until it has started on {}.",
                planned.vm, planned.to
            ));
        }
        match action {
            Action::Shell { lines, .. } => self.line(&lines),
            _ => self.object(planned, wave)?,
        }
        if !planned.copied_disks.is_empty() {
            let (disks, from) = (planned.copied_disks.join(", "), planned.from);
            self.comment(format_args!(
                "The old files of {disks} stay on {from}. Delete them once {} runs well on {}.",
                planned.vm, planned.to
            ));
        }
        Ok(())
    }

    fn restart(&mut self, shutdown: &Shutdown) -> Result<(), WrongTool> {
        self.comment(format_args!(
            "{} is down until it has started on another host.",
            shutdown.vm
        ));
        let Some(Action::Shell { host, lines }) = self.tool.cold_move(shutdown)? else {
            self.power(shutdown, false)?;
            self.comment("Wait until its instance has ended.");
            return self.power(shutdown, true);
        };
        self.comment(format_args!("On {host}:"));
        self.line(&lines);
        Ok(())
    }

    fn power(&mut self, shutdown: &Shutdown, is_on: bool) -> Result<(), WrongTool> {
        let vm = shutdown.definition;
        let Action::Shell { host, lines } = self.tool.power(vm, shutdown.host, is_on)? else {
            return self.power_object(vm, is_on);
        };
        self.comment(format_args!("On {host}:"));
        self.line(&lines);
        Ok(())
    }

    fn line(&mut self, line: &str) {
        if self.is_commented_out {
            return line
                .lines()
                .for_each(|line| self.comment(format_args!("  {line}")));
        }
        self.text += line;
        self.text.push('\n');
    }
}

impl WrongTool {
    fn of(vm: &Vm, problem: String) -> Self {
        Self {
            vm: vm.name.clone(),
            problem,
        }
    }
}

/// Waits for a guest to shut down or to start. Only a test that succeeds ends the wait well, since a
/// tool that fails says nothing of the guest.
fn await_power(test: &str) -> String {
    format!(
        "(n=0; until {test}; do\n    \
         [ $((n += 2)) -le {POWER_SECONDS} ] || {{ echo 'the guest did not get there in {POWER_SECONDS} s' >&2; exit 1; }}\n    \
         sleep 2; done)"
    )
}

fn quoted(vm: &Vm, words: &[&str]) -> Result<String, WrongTool> {
    shlex::try_join(words.iter().copied())
        .map_err(|error| WrongTool::of(vm, format!("cannot be named in a shell: {error}")))
}
