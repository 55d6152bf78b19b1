"""What a person reads: the report, the progress bar and the run page. Private."""
