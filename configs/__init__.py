"""One file per experiment. Each defines `config`, and `--config=NAME` finds it."""
