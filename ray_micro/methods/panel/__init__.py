"""The linear formula of a gene panel, and its housekeeping genes."""
