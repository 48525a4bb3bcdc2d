//! Follows `docs/getting-started.md` as a reader would, with the fake GitHub in place of the real
//! one. The commands and the expected output are read from the page, so it cannot go out of date.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use regex::{Captures, Regex};
use serde_json::json;

use crate::world::{Process, World};

const PAGE: &str = "docs/getting-started.md";
const BINARY: &str = env!("CARGO_BIN_EXE_benchwarden");

/// The commands that the test leaves out. Cargo has already built the binary that this installs.
const NOT_RUN: [&str; 1] = ["cargo install --locked --path ."];
/// The programs that the page may call. The test stops at any other, since it might be missing
/// from a reader's machine, or reach beyond the test's folder.
const PROGRAMS: [&str; 6] = ["benchwarden", "cat", "chmod", "git", "mkdir", "sed"];

/// The page's placeholders for what each reader has their own of.
const PUBLIC_URL: &str = "https://bench.example.com";
const REMOTE: &str = "git@github.com:acme/kernels.git";
const RUNNER_TOKEN: &str = "YOUR_RUNNER_TOKEN";

/// The page's only pull request, and its branch.
const PULL: u64 = 1;
const BRANCH: &str = "tune-gemm";

const GPU: &str = "NVIDIA H100 80GB HBM3";

/// Runs a command with a terminal as its standard output, and prints what the terminal receives.
/// The page shows what a reader sees, and `try` prints Markdown to anything but a terminal.
const TERMINAL: &str = r"
#define _XOPEN_SOURCE 600
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    int screen = posix_openpt(O_RDWR | O_NOCTTY);
    if (count < 2 || screen < 0 || grantpt(screen) || unlockpt(screen)) return 125;
    int output = open(ptsname(screen), O_WRONLY | O_NOCTTY);
    if (output < 0) return 125;

    if (fork() == 0) {
        dup2(output, STDOUT_FILENO);
        close(output);
        close(screen);
        execvp(words[1], words + 1);
        _exit(127);
    }
    close(output);

    char text[4096];
    ssize_t length;
    while ((length = read(screen, text, sizeof text)) > 0)
        if (write(STDOUT_FILENO, text, length) != length) return 125;

    int status;
    return wait(&status) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 125;
}
";

/// Something that the page tells its reader to do.
#[derive(Debug)]
enum Action {
    /// One command of an `sh` block, with its here-document if it has one.
    Shell(String),
    /// A `comment` block, which the reader writes on the pull request.
    Comment(String),
    /// A step outside the shell, which the page names in an HTML comment.
    Named(String),
}

struct Step {
    action: Action,
    /// The `text` block or quotation that follows the action. It is empty if none does.
    shown: String,
}

/// Reads a page when the test runs, so that editing it needs no new build.
fn read(page: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap()
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    let step = |action| Step {
        action,
        shown: String::new(),
    };

    let mut read_until = 0;
    for (event, range) in Parser::new(page).into_offset_iter() {
        // What is nested in a block has been read with that block.
        if range.start < read_until {
            continue;
        }

        let source = page[range.clone()].trim_end();
        let lines: Vec<&str> = source.lines().collect();
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                let body = &lines[1..lines.len() - 1];
                match &*language {
                    "sh" => steps.extend(commands(body).into_iter().map(Action::Shell).map(step)),
                    "comment" => steps.push(step(Action::Comment(body.join("\n")))),
                    "text" => show(&mut steps, body.join("\n")),
                    _ => panic!("the test does not know what to do with\n{source}"),
                }
            }
            Event::Start(Tag::CodeBlock(_)) => panic!("this block needs a language:\n{source}"),
            Event::Start(Tag::BlockQuote(_)) => {
                let quoted: Vec<&str> = lines.iter().map(|line| line[1..].trim_start()).collect();
                show(&mut steps, quoted.join("\n"));
            }
            Event::Start(Tag::HtmlBlock) => {
                let name = source.trim_start_matches("<!--").trim_end_matches("-->");
                let name = name.trim();
                if name.starts_with("do:") || name.starts_with("see:") {
                    steps.push(step(Action::Named(name.to_owned())));
                }
            }
            _ => continue,
        }
        read_until = range.end;
    }

    steps
}

/// Splits a block into its commands. Each is one line, unless it starts a here-document.
fn commands(block: &[&str]) -> Vec<String> {
    let mut commands = Vec::new();
    let mut rest = block;
    while let Some(first) = rest.first() {
        let last = if first.contains("<<") {
            let end = rest.iter().position(|line| *line == "EOF");
            end.expect("a here-document ends with EOF")
        } else {
            0
        };
        commands.push(rest[..=last].join("\n"));
        rest = &rest[last + 1..];
    }

    commands
}

fn show(steps: &mut [Step], output: String) {
    let step = steps.last_mut().expect("output follows an action");
    assert!(step.shown.is_empty(), "no action leads to\n{output}");
    step.shown = output;
}

/// Hides what differs between machines and runs, and drops blank lines and HTML comments.
fn masked(text: &str) -> String {
    let masks = [
        (r"(?m)^\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME"),
        (r"127\.0\.0\.1:\d+", "ADDRESS"),
        (r"\]\([^)]*\)", "](LINK)"),
        (r"token=[0-9a-f]{64}", "token=TOKEN"),
        (r"\[[0-9a-f]{16}\]", "[FINGERPRINT]"),
        (r"\b[0-9a-f]{7}\b", "COMMIT"),
        (r"\b[\d.]+ (s|min) (spent|saved|on re-runs)", "TIME $2"),
        (r"(?m)^benchwarden \d+\.\d+\.\d+$", "benchwarden VERSION"),
        (r"git version .*", "git version VERSION"),
        (r"and (docker|podman|no container engine)", "and ENGINE"),
        (r"⏭️ job in a container: .*", ""),
        (r"knows it as \S+", "knows it as SLUG"),
    ];
    let mut text = text.to_owned();
    for (pattern, mask) in masks {
        let pattern = Regex::new(pattern).unwrap();
        text = pattern.replace_all(&text, mask).into_owned();
    }

    // The processor is this machine's, but the GPU is the stand-in and must be named.
    let device = Regex::new(r"(COMMIT`? on |it built and ran on )([^·\n]*)").unwrap();
    let text = device.replace_all(&text, |found: &Captures| {
        if found[2].starts_with(GPU) {
            found[0].to_owned()
        } else {
            format!("{}PROCESSOR", &found[1])
        }
    });

    let lines: Vec<&str> = text
        .lines()
        .map(str::trim_end)
        .filter(|line| !line.is_empty() && !line.starts_with("<!--"))
        .collect();
    lines.join("\n")
}

/// A reader's shell and browser. The world's folder is their home folder.
struct Reader {
    /// It is declared before the world, so that it stops before its server and folder go.
    runner: Option<Process>,
    world: World,
    folder: PathBuf,
}

impl Reader {
    fn new() -> Self {
        // The page's store is SQLite, whatever `STORE` asks for.
        let mut world = World::empty(BINARY);

        // The reader has no credentials and no settings. These only keep the test to itself.
        let kept = [
            "PATH",
            "HOME",
            "GITHUB_API_URL",
            "BENCHWARDEN_LISTEN",
            "CUDA_VISIBLE_DEVICES",
        ];
        world.env.retain(|name, _| kept.contains(name));
        world.env.insert("NO_COLOR", "1".to_owned());
        world.env.insert("GIT_CONFIG_NOSYSTEM", "1".to_owned());
        world.env.insert("GIT_ALLOW_PROTOCOL", "file".to_owned());
        let path = format!("{}:{}", world.path("bin").display(), world.env["PATH"]);
        world.env.insert("PATH", path);

        let git_config = format!(
            "[user]\nname = reader\nemail = reader@example.com\n[url {:?}]\ninsteadOf = {REMOTE}\n",
            world.repo.0
        );
        world.write(".gitconfig", git_config);

        world.write("bin/terminal.c", TERMINAL);
        std::os::unix::fs::symlink(BINARY, world.path("bin/benchwarden")).unwrap();
        let compiler = Command::new("cc")
            .args(["-o", "terminal", "terminal.c"])
            .current_dir(world.path("bin"))
            .status();
        assert!(compiler.unwrap().success());

        Self {
            runner: None,
            folder: world.path(""),
            world,
        }
    }

    /// Carries out a step, and returns what the reader then sees.
    fn follow(&mut self, step: &Step) -> String {
        match &step.action {
            Action::Shell(command) => return self.type_in(command, &step.shown),
            Action::Comment(text) => {
                self.world.say(PULL, "writer", text);
            }
            Action::Named(name) => match name.as_str() {
                "do: register the App" => self.register_app(),
                "do: open the pull request" => self.update_pull("opened"),
                "do: stop the server" => self.world.server = None,
                "do: go to the GPU machine" => self.go_to_gpu_machine(),
                "see: the comment" => return self.comment(),
                "see: the checks" => return self.checks(),
                _ => panic!("the test does not know how to {name:?}"),
            },
        }

        String::new()
    }

    fn type_in(&mut self, command: &str, shown: &str) -> String {
        let words: Vec<&str> = command.split_whitespace().collect();
        match words[..] {
            _ if NOT_RUN.contains(&command) => String::new(),
            ["cd", _] => {
                self.folder = self.run(&format!("{command} && pwd"), 0).trim().into();
                String::new()
            }
            ["export", assignment] => {
                let (name, value) = assignment.split_once('=').unwrap();
                let value = value.replace(RUNNER_TOKEN, &self.runner_token());
                self.world.env.insert(name.to_owned().leak(), value);
                String::new()
            }
            ["benchwarden", "serve", ..] => self.start_server(command, shown),
            ["benchwarden", "runner", ..] => self.start_runner(command, shown),
            ["git", "push", .., branch] => {
                let output = self.run(command, 0);
                self.announce_push(branch);
                output
            }
            [program, ..] if PROGRAMS.contains(&program) => {
                let shows_regression = shown.starts_with('🔴');
                self.run(command, i32::from(shows_regression))
            }
            _ => panic!("the test neither runs nor accounts for {command:?}"),
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(&self.world.env)
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command
    }

    /// Runs a command to its end, checks its exit status, and returns its output and errors.
    fn run(&self, command: &str, status: i32) -> String {
        let output = self
            .command("terminal")
            .args(["sh", "-c", command])
            .output()
            .unwrap();
        let mut text = String::from_utf8(output.stdout).unwrap().replace('\r', "");

        // On a terminal these lines of progress are a spinner, which leaves nothing behind.
        let errors = String::from_utf8(output.stderr).unwrap();
        for line in errors.lines().filter(|line| !line.starts_with("==> ")) {
            text += &format!("{line}\n");
        }

        assert_eq!(output.status.code(), Some(status), "{command}\n{text}");
        text
    }

    /// Starts a command that keeps running, with its output at the end of the file `log`. Returns
    /// the process and its first lines, as many as the page shows.
    fn start(&self, command: &str, log: &str, shown: &str) -> (Process, String) {
        let known = self.world.read(log).len();
        let mut shell = self.command("sh");
        shell.args(["-c", &format!("exec {command} >> ~/{log} 2>&1")]);
        let process = self.world.spawn(shell);

        let count = shown.lines().count();
        let output = self.world.wait_for("it has printed its first lines", || {
            let log = self.world.read(log);
            assert!(!log[known..].contains("error: "), "{command}\n{log}");

            let lines = log[known..].split_inclusive('\n');
            let text: String = lines.take(count).collect();
            (text.matches('\n').count() == count).then_some(text)
        });
        (process, output)
    }

    fn start_server(&mut self, command: &str, shown: &str) -> String {
        let (server, output) = self.start(command, "log", shown);
        let (_, rest) = output.split_once("listening on ").expect(&output);
        self.world.url = rest.lines().next().unwrap().to_owned();
        self.world.server = Some(server);
        output
    }

    fn start_runner(&mut self, command: &str, shown: &str) -> String {
        // The default folder of the device locks is shared with the whole machine.
        let settings = format!("lock_dir = {:?}", self.world.path("locks"));
        self.world.write("locks.toml", settings);
        let command = command.replace(PUBLIC_URL, &self.world.url) + " --config ~/locks.toml";

        let (runner, output) = self.start(&command, "runner.log", shown);
        self.runner = Some(runner);
        output
    }

    fn runner_token(&self) -> String {
        let settings = self.world.read("bench-server/server.toml");
        let settings: toml::Table = settings.parse().unwrap();
        settings["runner_token"].as_str().unwrap().to_owned()
    }

    /// Opens the link that the server printed, and comes back from GitHub with its code.
    fn register_app(&self) {
        let log = self.world.read("log");
        let (_, link) = log.split_once(PUBLIC_URL).unwrap();
        let link = link.lines().next().unwrap();

        assert!(self.world.get(link).1.contains(">Continue<"));
        let form = self.world.get(&format!("{link}&org=acme")).1;
        assert!(form.contains(">Register for acme"));
        let (_, state) = form.split_once("/apps/new?state=").unwrap();
        let (state, _) = state.split_once('"').unwrap();

        let way_back = format!("/setup/done?code=good-code&state={state}");
        let page = self.world.get(&way_back).1;
        assert!(page.contains("The App is registered") && page.contains(">Install the App<"));
        assert!(self.folder.join("benchwarden-data/app.json").exists());
    }

    /// Sends the webhooks that GitHub sends after a push, and lets the server deal with them.
    fn announce_push(&self, branch: &str) {
        let reference = format!("refs/heads/{branch}");
        let commit = self.world.repo.resolve(&reference).unwrap();
        let payload = json!({"ref": reference, "after": commit});
        self.world.event("push", payload);

        let is_open = self.world.github.state().repos[0].pulls.contains_key(&PULL);
        if is_open && branch == BRANCH {
            self.update_pull("synchronize");
        }
        self.world.settle();
    }

    /// Opens the pull request, or moves it to the tip of its branch.
    fn update_pull(&self, action: &str) {
        let repo = &self.world.repo;
        let head = repo.resolve(BRANCH).unwrap();
        repo.text(&["update-ref", &format!("refs/pull/{PULL}/head"), &head])
            .unwrap();

        self.world.change(PULL, action, |pull| {
            pull.head = head;
            pull.branch = BRANCH.to_owned();
            pull.base = "main".to_owned();
            pull.author = "writer".to_owned();
        });
    }

    /// Gives the shell a new folder, and a stand-in for `nvidia-smi` that shows one idle GPU.
    fn go_to_gpu_machine(&mut self) {
        let script = format!(
            "#!/bin/sh\n\
             case $1 in --query-compute*) exit;; esac\n\
             echo '0, GPU-00, {GPU}, 580.65.06, 1980, 2619, 61, 0, 0x0'\n"
        );
        self.world.write("gpu-machine/nvidia-smi", script);
        self.folder = self.world.path("gpu-machine");
        let executable = std::fs::Permissions::from_mode(0o755);
        std::fs::set_permissions(self.folder.join("nvidia-smi"), executable).unwrap();

        let path = format!("{}:{}", self.folder.display(), self.world.env["PATH"]);
        self.world.env.insert("PATH", path);
        self.world.env.remove("CUDA_VISIBLE_DEVICES");
    }

    fn comment(&self) -> String {
        self.world.settle();
        self.world.comment(PULL, "performance")
    }

    /// Lists the check and the stage's status, each with its result, name and description.
    fn checks(&self) -> String {
        self.world.settle();
        let conclusion = self.world.gate(PULL);
        let check = self.world.check_text(PULL);
        let title = check.lines().next().unwrap();
        let status = self.world.status(PULL, "perf");
        let (state, description) = status.split_once(": ").unwrap();

        format!("{conclusion}  benchwarden       {title}\n{state}  benchwarden/perf  {description}")
    }
}

#[test]
fn a_reader_who_follows_the_page_sees_what_it_shows() {
    let mut reader = Reader::new();
    for step in steps(&read(PAGE)) {
        let seen = masked(&reader.follow(&step));
        let shown = masked(&step.shown);
        assert!(
            seen == shown,
            "after {:?} the page shows\n{shown}\nbut the reader sees\n{seen}",
            step.action
        );
    }

    assert!(reader.runner.is_some(), "the page was not read to its end");
}

#[test]
fn the_readme_shows_the_same_output_of_try() {
    let readme = read("README.md");
    let (_, rest) = readme.split_once("```text\n").unwrap();
    let (output, _) = rest.split_once("```").unwrap();
    assert!(read(PAGE).contains(output), "{output}");
}
