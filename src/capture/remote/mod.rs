//! A program that `heaplens run` started, reached through its agent.
