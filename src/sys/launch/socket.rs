//! Abstract Unix sockets: who is at the other end, and descriptors passed along with bytes.

use std::ffi::c_int;
use std::io::{self, Write};
use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::checked;

/// The control message that carries one descriptor.
#[repr(C)]
struct Attachment {
    header: libc::cmsghdr,
    descriptor: c_int,
}

/// Its length without padding, which would otherwise make room for a second descriptor.
const ATTACHMENT_LENGTH: usize = mem::offset_of!(Attachment, descriptor) + size_of::<c_int>();

/// Unlike std's, gives up after `timeout` when the listener's queue is full. Reads and writes do so too.
pub(crate) fn connect(name: &str, timeout: Duration) -> io::Result<UnixStream> {
    // SAFETY: takes no pointer, and nothing else owns the new descriptor.
    let stream = unsafe {
        UnixStream::from_raw_fd(checked(libc::socket(
            libc::AF_UNIX,
            libc::SOCK_STREAM | libc::SOCK_CLOEXEC,
            0,
        ))?)
    };
    limit_waits(&stream, timeout)?;
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
    let copied =
        address.sun_path[1..].iter_mut().zip(name.bytes()).map(|(slot, byte)| *slot = byte as _).count();
    let length = mem::offset_of!(libc::sockaddr_un, sun_path) + 1 + copied;
    // SAFETY: `length` lies within `address`.
    checked(unsafe { libc::connect(stream.as_raw_fd(), (&raw const address).cast(), length as _) })?;
    Ok(stream)
}

pub(crate) fn limit_waits(stream: &UnixStream, timeout: Duration) -> io::Result<()> {
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))
}

/// The process that connected, or that opened the listener.
pub(crate) fn peer_pid(stream: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the call writes at most `size` bytes to `peer`.
    checked(unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut size,
        )
    })?;
    Ok(peer.pid as u32)
}

pub(crate) fn send(mut stream: &UnixStream, bytes: &[u8], attached: BorrowedFd) -> io::Result<()> {
    let mut attachment = Attachment::of(attached.as_raw_fd());
    let mut data = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let message = message(&mut data, &mut attachment);
    // SAFETY: the message points at live values of the stated lengths, which the call only reads.
    let sent = checked(unsafe { libc::sendmsg(stream.as_raw_fd(), &message, libc::MSG_NOSIGNAL) })?;
    stream.write_all(&bytes[sent as usize..])
}

/// One read: how many bytes came, and the descriptor that came with them.
pub(crate) fn receive(stream: &UnixStream, bytes: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut attachment = Attachment::of(-1);
    let mut data = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let mut message = message(&mut data, &mut attachment);
    // SAFETY: the message points at live, writable values of the stated lengths.
    let received =
        checked(unsafe { libc::recvmsg(stream.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC) })?;
    let has_descriptor = attachment.header.cmsg_type == libc::SCM_RIGHTS && attachment.descriptor >= 0;
    // SAFETY: the kernel has just opened it for this process.
    Ok((received as usize, has_descriptor.then(|| unsafe { OwnedFd::from_raw_fd(attachment.descriptor) })))
}

impl Attachment {
    fn of(descriptor: c_int) -> Self {
        let header = libc::cmsghdr {
            cmsg_len: ATTACHMENT_LENGTH,
            cmsg_level: libc::SOL_SOCKET,
            cmsg_type: libc::SCM_RIGHTS,
        };
        Self { header, descriptor }
    }
}

fn message(data: &mut libc::iovec, attachment: &mut Attachment) -> libc::msghdr {
    libc::msghdr {
        msg_name: std::ptr::null_mut(),
        msg_namelen: 0,
        msg_iov: data,
        msg_iovlen: 1,
        msg_control: std::ptr::from_mut(attachment).cast(),
        msg_controllen: ATTACHMENT_LENGTH,
        msg_flags: 0,
    }
}
