//! The file that a failure becomes.

use std::{
    fs,
    path::{Path, PathBuf},
};

use halocline_dialects::diagnostic::Result;
use itertools::Itertools;

use super::{Campaign, experiment::Failure, trial::Trial};
use crate::output;

/// Stands between a program and its variant, as it does for `opt --split-input-file`.
pub const SEPARATOR: &str = "// -----\n";

/// Writes a failure into the campaign's folder, and gives the text that reports it.
pub fn record(failure: &Failure, campaign: &Campaign) -> Result<String> {
    let folder = &campaign.folder;
    let Failure {
        trial,
        fault,
        variant,
    } = failure;
    let (seed, target) = (trial.inputs.seed, trial.target);
    let path: PathBuf = folder.join(format!("{seed}-{target}.mlir"));
    let (command, symptom) = (command(trial, &path, campaign), fault.symptom.describe());
    let programs = [Some(&trial.text), variant.as_ref()]
        .into_iter()
        .flatten()
        .join(SEPARATOR);
    let text = format!("// {command}\n{programs}");
    fs::create_dir_all(folder).map_err(|why| output::cannot_write(folder, &why))?;
    output::write_file(&path, text.as_bytes())?;
    Ok(format!(
        "seed {seed} on {target}: {symptom}\n  {}\n  reduced to {} lines; to repeat it:\n  {command}\n",
        fault.detail.lines().format("\n  "),
        text.lines().count(),
    ))
}

fn command(trial: &Trial, path: &Path, campaign: &Campaign) -> String {
    let program = std::env::args_os().next().unwrap_or_default();
    let values = if trial.inputs.special {
        "special"
    } else {
        "ordinary"
    };
    let mut command = format!(
        "{} fuzz {} --seed {} --values {values} --targets {}",
        quoted(&program.to_string_lossy()),
        quoted(&path.to_string_lossy()),
        trial.inputs.seed,
        trial.target,
    );
    if let Some(device) = campaign.device.as_ref().filter(|_| trial.target.is_gpu()) {
        command += &format!(" --device {}", quoted(device));
    }
    if trial.fast_math {
        command += " --math fast";
    }
    if let Some(pipeline) = &trial.pipeline {
        command += &format!(" --pass-pipeline {}", quoted(&pipeline.replace('\n', " ")));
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
