"""What every part of the package stands on: compiling, threads, progress and checks."""
