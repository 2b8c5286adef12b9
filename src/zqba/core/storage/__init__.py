"""Writing outputs so that a failure, a kill or a mistyped path loses nothing."""
