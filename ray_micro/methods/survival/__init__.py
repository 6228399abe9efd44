"""Methods for censored survival."""
