//! A worker's process, with the sockets and the journal that it inherits.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use infermux_model::{Error, Result};
use infermux_tensor::Name;
use tokio::process::Command;

use crate::group::{ProcessGroup, on_starter};
use crate::journal::Journal;
use crate::pool::Program;
use crate::socket::Socket;

/// Asked of the kernel for each socket, so that a large tensor crosses in few writes.
const SOCKET_BUFFER: usize = 4 << 20;

pub struct Process {
    pub group: ProcessGroup,
    pub journal: Journal,
}

impl Process {
    /// Returns the process with its jobs socket and its control socket.
    pub async fn start(program: &Arc<dyn Program>, model: &Name) -> Result<(Self, Socket, Socket)> {
        let (program, model) = (program.clone(), model.clone());
        on_starter(move || {
            let failed = |error| Error::internal(format!("{} could not be started: {error}", program.name()));
            program.command().and_then(|command| Self::spawn(command.into(), model).map_err(failed))
        })
        .await
    }

    fn spawn(mut command: Command, model: Name) -> io::Result<(Self, Socket, Socket)> {
        let (jobs, their_jobs) = UnixStream::pair()?;
        let (control, their_control) = UnixStream::pair()?;
        for socket in [&jobs, &their_jobs, &control, &their_control] {
            // A refusal costs only speed.
            socket2::SockRef::from(socket).set_send_buffer_size(SOCKET_BUFFER).ok();
        }
        let journal = Journal::new()?;
        let inherited = [their_jobs.as_raw_fd(), their_control.as_raw_fd(), journal.descriptor()];
        command.args(inherited.map(|descriptor| descriptor.to_string()));
        // SAFETY: between fork and exec, the closure makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(move || inherit(inherited)) };
        let group = ProcessGroup::spawn(command, model)?;
        Ok((Self { group, journal }, Socket::new(jobs)?, Socket::new(control)?))
    }
}

fn inherit(inherited: [RawFd; 3]) -> io::Result<()> {
    for descriptor in inherited {
        // SAFETY: `Process::spawn` keeps these open until the child has started.
        rustix::io::fcntl_setfd(unsafe { BorrowedFd::borrow_raw(descriptor) }, rustix::io::FdFlags::empty())?;
    }
    Ok(())
}
