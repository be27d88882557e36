//! The child processes of a live command, and everything else that it waits for.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use super::load::Task;
use super::nvml::Gpu;
use super::{machine_problem, signals, supervisor, watchdog};
use crate::base::{InputError, Result, printable};

/// A process that is stuck in the driver cannot be killed, and is not waited for longer than this.
pub const LONGEST_DEATH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChildId(u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Halt {
    Interrupted,
    Lost(String),
    TakenByOthers(String),
    Broken(String),
}

impl Halt {
    pub fn cause(&self) -> String {
        match self {
            Self::Interrupted => "it was interrupted".into(),
            Self::Lost(uuid) => format!("the driver lost {uuid}"),
            Self::TakenByOthers(uuid) => format!("someone else began to use {uuid}"),
            Self::Broken(why) => why.clone(),
        }
    }
}

pub enum News {
    Exited(ChildId, Exit),
    Halt(Halt),
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub at: Instant,
    pub succeeded: bool,
}

pub enum Program<'a> {
    Load(Task),
    /// The user's own text, for `sh -c`. Nothing is ever pasted into it.
    Shell(&'a str),
}

pub struct Processes {
    sender: Sender<News>,
    news: Receiver<News>,
    /// Closing a child's input is what stops it.
    alive: BTreeMap<ChildId, Option<ChildStdin>>,
    pub exits: BTreeMap<ChildId, Exit>,
    pub halt: Option<Halt>,
    /// What the children print.
    pub log: File,
    started: u64,
    /// Begins the mark of each job, and of no other command's jobs.
    mark_prefix: String,
    watchdog: Child,
}

pub fn cannot_run(error: impl std::fmt::Display) -> InputError {
    machine_problem(
        format!("cannot run child processes: {error}"),
        "check TMPDIR, and the limits on processes and files",
    )
}

impl Processes {
    /// It takes over Ctrl-C, so a process has only one.
    pub fn new() -> Result<Self> {
        let (sender, news) = mpsc::channel();
        let on_signal = sender.clone();
        signals::on_stop(move || drop(on_signal.send(News::Halt(Halt::Interrupted)))).map_err(cannot_run)?;
        let log = tempfile::Builder::new().append(true).tempfile().map_err(cannot_run)?.into_file();
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let mark_prefix = format!("{}-{began}-", std::process::id());
        let (watchdog, (alive, exits)) = (watchdog::start(&mark_prefix).map_err(cannot_run)?, Default::default());
        Ok(Self { sender, news, alive, exits, halt: None, log, started: 0, mark_prefix, watchdog })
    }

    pub fn sender(&self) -> Sender<News> {
        self.sender.clone()
    }

    /// Standard output goes to `output`, or else to the log.
    pub fn start(
        &mut self,
        program: &Program,
        gpus: &[&Gpu],
        variables: &[(&str, String)],
        output: Option<&File>,
    ) -> io::Result<ChildId> {
        let gresim = std::env::current_exe()?;
        let words: Vec<OsString> = match program {
            Program::Load(task) => {
                vec![gresim.clone().into(), "live".into(), "load".into(), serde_json::to_string(task)?.into()]
            }
            Program::Shell(text) => vec!["sh".into(), "-c".into(), text.into()],
        };
        let mark = format!("{}{}-", self.mark_prefix, self.started);
        let mut child = Command::new(gresim)
            .args(["live", "shepherd", &mark, "--"])
            .args(words)
            .env("CUDA_VISIBLE_DEVICES", gpus.iter().map(|gpu| gpu.uuid.as_str()).collect::<Vec<_>>().join(","))
            .envs(variables.iter().map(|(name, value)| (name, value.replace('\0', ""))))
            .stdin(Stdio::piped())
            .stdout(output.unwrap_or(&self.log).try_clone()?)
            .stderr(self.log.try_clone()?)
            .spawn()?;
        self.started += 1;
        let (id, sender, input) = (ChildId(self.started), self.sender(), child.stdin.take());
        std::thread::Builder::new().spawn(move || {
            let code = child.wait().ok().and_then(|status| status.code());
            if code.is_none() {
                supervisor::kill_flock(&child);
                watchdog::kill_marked(&mark);
            }
            let succeeded = code == Some(0);
            sender.send(News::Exited(id, Exit { at: Instant::now(), succeeded }))
        })?;
        self.alive.insert(id, input);
        Ok(id)
    }

    /// Waits for one piece of news, and tells whether any came.
    pub fn listen(&mut self, longest: Duration) -> bool {
        match self.news.recv_timeout(longest) {
            Ok(News::Exited(id, exit)) => {
                self.alive.remove(&id);
                self.exits.insert(id, exit);
            }
            Ok(News::Halt(halt)) => drop(self.halt.get_or_insert(halt)),
            Err(_) => return false,
        }
        true
    }

    /// Tells whether they are all gone.
    pub fn stop(&mut self, children: &[ChildId]) -> bool {
        self.alive.iter_mut().filter(|(id, _)| children.contains(id)).for_each(|(_, input)| drop(input.take()));
        let deadline = Instant::now() + LONGEST_DEATH;
        while children.iter().any(|id| self.alive.contains_key(id)) {
            if !self.listen(deadline.saturating_duration_since(Instant::now())) {
                self.halt.get_or_insert(Halt::Broken("a process could not be killed".into()));
                return false;
            }
        }
        true
    }

    pub fn stop_all(&mut self) {
        self.stop(&self.alive.keys().copied().collect::<Vec<_>>());
        self.alive.clear();
    }

    /// A child's last words, for a message.
    pub fn last_line(&mut self) -> String {
        let mut tail = Vec::new();
        let length = self.log.metadata().map_or(0, |file| file.len());
        self.log
            .seek(io::SeekFrom::Start(length.saturating_sub(400)))
            .and_then(|_| self.log.read_to_end(&mut tail))
            .ok();
        let text = String::from_utf8_lossy(&tail);
        let line = text.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it printed nothing");
        printable(line.trim_start_matches("error: "))
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.stop_all();
        self.watchdog.wait().ok();
    }
}
