//! Ranked tables for a terminal.
