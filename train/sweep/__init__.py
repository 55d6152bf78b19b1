"""Many runs of one config: which to try, where they run, and how they compare. Private."""

import os

# Otherwise importing submitit configures logging anew, which closes every handler in the process.
os.environ.setdefault("SUBMITIT_LOG_LEVEL", "NOCONFIG")
