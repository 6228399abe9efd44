"""Post-processing of parsed matrices: identifier cleanup, stacking and pseudobulk."""
