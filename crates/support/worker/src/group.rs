//! A child process and all that it starts: starting it, logging what it prints, and ending it.
//!
//! None of them outlives the server, however that ends.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use infermux_model::{Error, Result};
use infermux_tensor::Name;
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// A longer line is logged in pieces.
const MAX_LINE: u64 = 16 << 10;
/// Enough to hold the cause of an exit, above the tracebacks that follow it.
const KEPT_LINES: usize = 200;

pub struct ProcessGroup {
    child: Child,
    /// Also the id of the group. `None` once that has been killed.
    pid: Option<Pid>,
    /// Logs the output, and returns its last lines.
    printing: JoinHandle<VecDeque<String>>,
    _kill_pipe: Option<(io::PipeReader, io::PipeWriter)>,
}

type Task = Box<dyn FnOnce() + Send>;

/// The kernel kills a worker when the thread that started it ends, so that thread must last as long
/// as the server does, which those of a pool do not.
static STARTER: LazyLock<mpsc::Sender<Task>> = LazyLock::new(|| {
    let (sender, tasks) = mpsc::channel::<Task>();
    let thread = std::thread::Builder::new().name("worker-starter".into());
    thread.spawn(move || tasks.into_iter().for_each(|task| task())).ok();
    sender
});

/// Runs `start`, which calls [`ProcessGroup::spawn`], on the thread that may do so.
pub(crate) async fn on_starter<T: Send + 'static>(
    start: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (runtime, (sender, started)) = (Handle::current(), oneshot::channel());
    let task = move || {
        let _runtime = runtime.enter();
        sender.send(start()).ok();
    };
    STARTER.send(Box::new(task)).ok();
    started.await.map_err(|_| Error::internal("no thread could be made to start a worker from"))?
}

impl ProcessGroup {
    /// Its output is logged under the name of `model`.
    pub async fn start(command: std::process::Command, model: Name) -> Result<Self> {
        let failed = |error: io::Error| Error::internal(format!("could not be started: {error}"));
        on_starter(move || Self::spawn(command.into(), model).map_err(failed)).await
    }

    pub(crate) fn spawn(mut command: Command, model: Name) -> io::Result<Self> {
        let (printed, prints) = io::pipe()?;
        // Its own group keeps Ctrl-C from it while the server drains, and lets us end its children.
        command.stdin(Stdio::null()).stdout(prints.try_clone()?).stderr(prints).process_group(0);
        // SAFETY: between fork and exec, the function makes one system call, and allocates nothing.
        unsafe { command.pre_exec(die_with_parent) };
        let child = command.kill_on_drop(true).spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
        let printing = tokio::spawn(log_lines(pipe::Receiver::from_owned_fd(printed.into())?, model));
        Ok(Self { child, pid, printing, _kill_pipe: pid.and_then(kill_on_close) })
    }

    pub async fn exited(&mut self) -> Error {
        let Ok(status) = self.child.wait().await else { return Error::internal("was lost") };
        let error = Error::internal(describe_exit(status));
        // Something else ended it, such as the kernel when memory is short.
        if matches!(status.signal(), Some(libc::SIGKILL | libc::SIGTERM)) { error.transient() } else { error }
    }

    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    pub fn resident_bytes(&self) -> Option<u64> {
        infermux_system::memory::proc_bytes(&format!("{}/status", self.child.id()?), "VmRSS:")
    }

    /// Signals the worker to print each thread's stack.
    pub async fn dump_stacks(&self) {
        if let Some(pid) = self.pid {
            rustix::process::kill_process(pid, Signal::USR2).ok();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Kills it and whatever it started.
    pub fn kill(&mut self) {
        if let Some(pid) = self.pid.take() {
            rustix::process::kill_process_group(pid, Signal::KILL).ok();
            self.child.start_kill().ok();
        }
    }

    /// Asks it to exit, and kills whatever is left of the group after `grace`.
    pub async fn stop(&mut self, grace: Duration) {
        if let Some(pid) = self.pid {
            rustix::process::kill_process_group(pid, Signal::TERM).ok();
        }
        tokio::time::timeout(grace, self.exited()).await.ok();
        self.kill();
        self.exited().await;
    }

    /// Waits until all that a dead process printed is in the log, and returns the last lines. Call it once.
    pub async fn last_lines(&mut self) -> VecDeque<String> {
        let last = tokio::time::timeout(Duration::from_millis(200), &mut self.printing).await;
        last.ok().and_then(Result::ok).unwrap_or_default()
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}

fn die_with_parent() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(())
}

/// A pipe that has the kernel kill `group` when it is closed, as it is however the server dies.
/// The parent-death signal reaches only the worker, and not the processes that it started.
#[cfg(target_os = "linux")]
fn kill_on_close(group: Pid) -> Option<(io::PipeReader, io::PipeWriter)> {
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    let (reader, writer) = io::pipe().ok()?;
    // Whichever end closes first, the other sends its signal.
    for end in [reader.as_raw_fd(), writer.as_raw_fd()] {
        // SAFETY: the descriptor is open, and each command takes one integer.
        unsafe {
            libc::fcntl(end, libc::F_SETOWN, -group.as_raw_nonzero().get());
            libc::fcntl(end, F_SETSIG, libc::SIGKILL);
            libc::fcntl(end, libc::F_SETFL, libc::O_ASYNC);
        }
    }
    Some((reader, writer))
}

#[cfg(not(target_os = "linux"))]
fn kill_on_close(_group: Pid) -> Option<(io::PipeReader, io::PipeWriter)> {
    None
}

async fn log_lines(printed: pipe::Receiver, model: Name) -> VecDeque<String> {
    let (mut printed, mut line, mut last) = (BufReader::new(printed), Vec::new(), VecDeque::new());
    while let Ok(1..) = (&mut printed).take(MAX_LINE).read_until(b'\n', &mut line).await {
        // A progress bar redraws itself after each carriage return; its last state is enough.
        let text = String::from_utf8_lossy(&line);
        if let Some(shown) = text.trim_end().rsplit('\r').next().filter(|shown| !shown.is_empty()) {
            tracing::info!(%model, "{shown}");
            if last.len() == KEPT_LINES {
                last.pop_front();
            }
            last.push_back(shown.to_owned());
        }
        line.clear();
    }
    last
}

fn describe_exit(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(libc::SIGKILL)) => "was killed by SIGKILL, perhaps for want of memory".into(),
        (_, Some(libc::SIGSEGV)) => "crashed with SIGSEGV".into(),
        (_, Some(libc::SIGABRT)) => "crashed with SIGABRT".into(),
        (_, signal) => format!("was ended by signal {}", signal.unwrap_or(0)),
    }
}
