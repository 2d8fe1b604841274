//! The file that a failure becomes.

use std::{fs, path::Path};

use halocline_core::diagnostic::Result;
use itertools::Itertools;

use super::{Campaign, experiment::Failure, source::SourceTrial, trial::Fault};
use crate::{Target, io::output};

/// Stands between a program and its variant, as it does for `opt --split-input-file`.
pub const SEPARATOR: &str = "// -----\n";

/// Writes a failure into the campaign's folder, and gives the text that reports it.
pub fn record(failure: &Failure, campaign: &Campaign) -> Result<String> {
    let Failure {
        trial,
        fault,
        variant,
    } = failure;
    let (seed, target) = (trial.inputs.seed, trial.target);
    let path = campaign.folder.join(format!("{seed}-{target}.mlir"));
    let values = if trial.inputs.special {
        "special"
    } else {
        "ordinary"
    };
    let words = format!(
        "{} --seed {seed} --values {values}",
        quoted(&path.to_string_lossy())
    );
    let mut command = command(&words, target, campaign);
    if trial.fast_math {
        command += " --math fast";
    }
    if let Some(pipeline) = &trial.pipeline {
        command += &format!(" --pass-pipeline {}", quoted(&pipeline.replace('\n', " ")));
    }
    let programs = [Some(&trial.text), variant.as_ref()]
        .into_iter()
        .flatten()
        .join(SEPARATOR);
    save(
        &path,
        &format!("// {command}\n{programs}"),
        (seed, target),
        fault,
        &command,
    )
}

/// The same for `.stencil` text. Only its seed can repeat it, since the evaluation needs its tree.
pub fn record_source(trial: &SourceTrial, fault: &Fault, campaign: &Campaign) -> Result<String> {
    let (seed, target) = (trial.seed, trial.target);
    let path = campaign.folder.join(format!("{seed}-{target}.stencil"));
    let command = command(
        &format!("--source --seed {seed} --count 1"),
        target,
        campaign,
    );
    save(
        &path,
        &format!("# {command}\n{}", trial.text()),
        (seed, target),
        fault,
        &command,
    )
}

fn save(
    path: &Path,
    text: &str,
    (seed, target): (u64, Target),
    fault: &Fault,
    command: &str,
) -> Result<String> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map_err(|why| output::cannot_write(folder, &why))?;
    output::write_file(path, text.as_bytes())?;
    Ok(format!(
        "seed {seed} on {target}: {}\n  {}\n  reduced to {} lines; to repeat it:\n  {command}\n",
        fault.symptom.describe(),
        fault.detail.lines().format("\n  "),
        text.lines().count(),
    ))
}

fn command(words: &str, target: Target, campaign: &Campaign) -> String {
    let program = std::env::args_os().next().unwrap_or_default();
    let mut command = format!(
        "{} fuzz {words} --targets {target}",
        quoted(&program.to_string_lossy())
    );
    if let Some(device) = campaign.device.as_ref().filter(|_| target.is_gpu()) {
        command += &format!(" --device {}", quoted(device));
    }
    command
}

/// One word for a POSIX shell.
fn quoted(word: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_./,".contains(letter);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
