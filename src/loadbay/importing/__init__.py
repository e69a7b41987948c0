"""The import process: takes files from the source, stages their rows, and moves the files away."""
