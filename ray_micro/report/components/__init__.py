"""Task-independent building blocks of a report: number formats, tables and figures."""
