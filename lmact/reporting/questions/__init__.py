"""The questions that a report answers, one to a file. findings.py lists them."""
