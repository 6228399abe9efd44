"""Quality checks. Each module has a function `check_sample`, which yields `Flag` records."""
