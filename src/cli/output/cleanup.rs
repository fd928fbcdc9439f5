//! Removes a file if a signal ends the command. Signals that are ignored or handled are left alone:
//! the command then goes on, and finishes the file itself.
#![allow(unsafe_code)]

#[cfg(unix)]
pub(crate) use self::unix::RemoveOnSignal;

#[cfg(not(unix))]
pub(crate) struct RemoveOnSignal;

#[cfg(not(unix))]
impl RemoveOnSignal {
    pub(crate) fn new(_: &std::path::Path) -> Self {
        Self
    }
}

#[cfg(unix)]
mod unix {
    use std::ffi::{CString, c_char, c_int};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::ptr;
    use std::sync::atomic::{AtomicPtr, Ordering};

    const FATAL: [c_int; 5] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGXFSZ];

    /// Null, or a C string that is never freed, since a handler on another thread may be reading it.
    static PATH: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

    /// The command writes one file at a time, so only the latest guard counts.
    pub(crate) struct RemoveOnSignal(());

    impl RemoveOnSignal {
        pub(crate) fn new(path: &Path) -> Self {
            let path = CString::new(path.as_os_str().as_bytes()).map_or(ptr::null_mut(), CString::into_raw);
            PATH.store(path, Ordering::Release);
            swap_handlers(libc::SIG_DFL, remove_and_exit as *const () as usize);
            Self(())
        }
    }

    impl Drop for RemoveOnSignal {
        fn drop(&mut self) {
            // A handler that is installed later would call ours too.
            swap_handlers(remove_and_exit as *const () as usize, libc::SIG_DFL);
            PATH.store(ptr::null_mut(), Ordering::Release);
        }
    }

    fn swap_handlers(old: libc::sighandler_t, new: libc::sighandler_t) {
        for signal in FATAL {
            // SAFETY: zeros are a valid `sigaction`, and `new` is the default or `remove_and_exit`.
            unsafe {
                let mut current: libc::sigaction = std::mem::zeroed();
                if libc::sigaction(signal, ptr::null(), &raw mut current) == 0 && current.sa_sigaction == old
                {
                    let mut action: libc::sigaction = std::mem::zeroed();
                    (action.sa_sigaction, action.sa_flags) = (new, libc::SA_NODEFER | libc::SA_RESETHAND);
                    libc::sigaction(signal, &raw const action, ptr::null_mut());
                }
            }
        }
    }

    extern "C" fn remove_and_exit(signal: c_int) {
        let path = PATH.load(Ordering::Acquire);
        // SAFETY: these calls are safe in a handler, and `path` is never freed.
        unsafe {
            if !path.is_null() {
                libc::unlink(path);
            }
            libc::raise(signal);
            // Only PID 1 survives that.
            libc::_exit(128 + signal);
        }
    }
}
