//! What the kernel says about a process's memory: /proc and the cgroup.
