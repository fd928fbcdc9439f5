//! The system calls that start a program under the agent.
