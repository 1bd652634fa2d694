"""Commands, progress bars and messages: the only place that prints or exits."""
