"""Launchers that run a sweep's jobs in other processes: on SLURM, or on this machine."""
