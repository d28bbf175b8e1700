//! The custom CPU models of `cpu-models.conf`.

use std::collections::BTreeMap;

use super::config::statements;
use super::cpu::CpuOption;
use crate::platform::problem::Problem;
use crate::text::before_comment;

/// Custom models by name.
pub(super) type Models = BTreeMap<String, CpuOption>;

/// Whether a text is `cpu-models.conf`.
pub(crate) fn is_models_file(text: &str) -> bool {
    statements(text).any(|(_, line)| line.starts_with("cpu-model:"))
}

/// Proxmox drops a line that it cannot read, and so runs another CPU than was meant. That is an
/// error here.
pub(super) fn read_models(text: &str, models: &mut Models) -> Result<(), Problem> {
    let mut sections: Vec<(usize, &str, CpuOption)> = Vec::new();
    let mut keys = None;
    for (number, line) in statements(text) {
        let problem = |cause: String| Problem::at_line(number, cause);
        if before_comment(line, &["#", "//"]).is_some_and(|it| !it.is_empty()) {
            let cause = "the line ends in a comment, so Proxmox would drop it; give the comment a line of its own";
            return Err(problem(cause.to_owned()));
        } else if line.trim().is_empty() {
            keys = None;
        } else if let Some(name) = line.strip_prefix("cpu-model:") {
            if keys.replace(Vec::new()).is_some() {
                return Err(problem(
                    "an empty line must come before each cpu-model".to_owned(),
                ));
            }
            sections.push((number, name.trim(), CpuOption::default()));
        } else if let (Some(keys), Some((.., model)), true) = (
            &mut keys,
            sections.last_mut(),
            line.starts_with([' ', '\t']),
        ) {
            let (key, value) = line
                .trim()
                .split_once([' ', '\t'])
                .unwrap_or((line.trim(), ""));
            if keys.contains(&key) {
                return Err(problem(format!("{key} is given twice")));
            }
            keys.push(key);
            model.set(key, value.trim()).map_err(problem)?;
        } else {
            return Err(problem(
                "expected `cpu-model: NAME`, or an indented option right under it; give a VM's file apart from cpu-models.conf".to_owned(),
            ));
        }
    }
    for (number, name, model) in sections {
        if models.get(name).is_some_and(|known| *known != model) {
            return Err(Problem::at_line(
                number,
                format!("model {name} is defined twice, and differently"),
            ));
        }
        models.insert(name.to_owned(), model);
    }
    Ok(())
}
