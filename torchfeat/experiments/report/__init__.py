"""`report.html`: one file for a run, which needs no other file, no script and no network."""
