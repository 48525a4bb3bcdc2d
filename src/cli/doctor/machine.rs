//! Tries what a runner depends on, and ends by running a small job as a runner would.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};

use super::findings::Findings;
use crate::cli::machine::{self, Machine};
use crate::cli::worktree::{self, Revisions};
use crate::config::runner::{Executor, RunnerSettings};
use crate::config::{self, Image};
use crate::model::text;
use crate::plan::{Ending, Run};
use crate::runner::git::{self, Git};
use crate::runner::{self, Runner};

const WAIT_FOR_IDLE: Duration = Duration::from_secs(5);
/// The test job's command. It learns the GPU's vendor from the variables that it is given.
const PROBE: &str = r#"set -e
fail() { echo "$1"; exit 1; }
test -e built || fail "the build's files are not there"
touch "$BENCHWARDEN_OUT/probe" "$BENCHWARDEN_CACHE/probe"
if [ -n "$CUDA_DEVICE_ORDER" ] && [ -n "$CUDA_VISIBLE_DEVICES" ]; then
  nvidia-smi -L | grep -q GPU || fail "nvidia-smi shows the job no GPU"
fi
if [ -n "$ROCR_VISIBLE_DEVICES" ]; then
  [ -r /dev/kfd ] && [ -w /dev/kfd ] || fail "the job may not open /dev/kfd"
  if command -v rocminfo > /dev/null; then
    rocminfo | grep -q 'Device Type: *GPU' || fail "ROCm shows the job no GPU"
  fi
fi
"#;

pub async fn check(
    mut settings: RunnerSettings,
    work_dir: Option<&Path>,
    findings: &mut Findings,
) -> anyhow::Result<()> {
    let version = git::version().await.map(|version| ((), version));
    if findings
        .check("git", version, "Install a current git.")
        .is_none()
    {
        return Ok(());
    }
    for name in &settings.pass_env {
        if std::env::var_os(name).is_none() {
            findings.add("⚠️", "pass_env", &format!("{name} is not set here"));
        }
    }

    let parent = work_dir.map_or_else(std::env::temp_dir, Path::to_owned);
    let made = runner::private_folder(&parent).and_then(|()| {
        tempfile::tempdir_in(&parent)
            .with_context(|| format!("cannot write in {}", parent.display()))
    });
    let folder = match made {
        Ok(folder) => folder,
        Err(error) => {
            findings.check::<()>(
                "work folder",
                Err(error),
                "Give --work-dir a folder of this user's.",
            );
            return Ok(());
        }
    };
    let root = folder.path().join("repository");
    make_repository(&root).await?;

    let source = worktree::source(&root).await?;
    let args = machine::Args::default();
    settings.wait_for_idle = settings.wait_for_idle.min(WAIT_FOR_IDLE);
    let opened = async {
        let work_dir = runner::lock_folder(&folder.path().join("work"))?;
        let machine = Machine::start(&args, settings.clone(), work_dir, source.clone()).await?;
        if let Some(stand_down) = machine.runner.capabilities().stood_down {
            bail!("the runner would stand down: {}", stand_down.reason);
        }
        let description = machine.runner.describe();
        Ok((machine, description))
    };
    let remedy = "Check the GPU's driver, the container engine, and the runner's settings.";
    let Some(machine) = findings.check("devices", opened.await, remedy) else {
        return Ok(());
    };

    add_warnings(&machine.runner, findings).await;
    let Some(stages) = stages(&settings, &machine.runner, findings) else {
        return Ok(());
    };
    std::fs::write(root.join(config::PATH), stages)?;
    let facts = worktree::facts(&root, Revisions::unchanged(&root).await?, &source).await?;

    let run_stage = async |run: Run| {
        let what = format!("job in a {}", run.spec.recipe.stage);
        let remedy = "Mend that, or the runner's jobs will fail in the same way.";
        findings.check(&what, run_job(&machine, run).await, remedy);
        for warning in machine.take_warnings() {
            findings.add("⚠️", &what, &warning);
        }
        Ok(None)
    };
    machine.play(&facts, run_stage).await?;
    Ok(())
}

async fn make_repository(root: &Path) -> anyhow::Result<()> {
    let config = root.join(config::PATH);
    std::fs::create_dir_all(config.parent().unwrap_or(root))?;

    Git::within(root).text(&["init", "-q"]).await?;
    Git::within(root)
        .config("user.name", "benchwarden")
        .config("user.email", "doctor@benchwarden.invalid")
        .text(&[
            "commit",
            "-q",
            "--allow-empty",
            "--no-gpg-sign",
            "-m",
            "Test",
        ])
        .await?;
    Ok(())
}

async fn add_warnings(runner: &Runner, findings: &mut Findings) {
    if let Some(warning) = runner.missing_tool() {
        findings.add("⚠️", "devices", warning);
    }
    for risk in runner.container_risks().await {
        findings.add("⚠️", "containers", risk);
    }
}

/// Returns a config with one stage for each way in which the runner can run a job, unless it can in
/// none.
fn stages(settings: &RunnerSettings, runner: &Runner, findings: &mut Findings) -> Option<String> {
    let mut stages = String::new();
    if settings.executor != Some(Executor::Container) {
        stages += &stage("process", PROBE, None);
    }

    match (&settings.image, runner.capabilities().containers) {
        (Some(image), true) => {
            let mut probe = PROBE.to_owned();
            for mount in &settings.mounts {
                let path = shlex::try_quote(&mount.container).unwrap_or_default();
                probe += &format!("test -r {path} || fail 'the job cannot read '{path}\n");
            }
            stages += &stage("container", &probe, Some(image));
        }
        (Some(_), false) => {
            let why = "there is an image, but no container engine that works";
            findings.add("⚠️", "job in a container", why);
        }
        (None, true) => findings.add("⏭️", "job in a container", "give --image to try one"),
        (None, false) => {}
    }

    (!stages.is_empty()).then_some(stages)
}

fn stage(name: &str, command: &str, image: Option<&Image>) -> String {
    let mut stage = format!(
        "[[stage]]\nname = '{name}'\nbuild = 'touch built'\nrun = {}\ntimeout = '2m'\n",
        toml::Value::from(command)
    );
    if let Some(image) = image {
        stage += &format!("image = '{}'\n", image.as_str());
    }
    stage
}

async fn run_job(machine: &Machine<'_>, run: Run) -> anyhow::Result<((), String)> {
    let outcome = machine.run(run, Vec::new()).await?;
    if Ending::of(&outcome).passed {
        return Ok(((), format!("it built and ran on {}", outcome.environment)));
    }

    let head = outcome.cases.iter().find_map(|case| case.head.as_ref());
    let tail = head.map_or("", |head| head.tail.as_str());
    bail!("it failed: {}", text::shorten(tail, 400))
}
