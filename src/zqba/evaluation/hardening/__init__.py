"""The attacks that `harden` trains against, and the tests that it and `evaluate` then run."""
