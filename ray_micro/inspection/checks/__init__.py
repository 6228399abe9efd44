"""Study checks: each module finds one kind of leak or confounder, and yields findings."""
