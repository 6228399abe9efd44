"""From one training set to one model: the plan, inner cross-validation and refitting."""
