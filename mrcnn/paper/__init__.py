"""Reproducing the paper: profiles, sweeps, measurements, tables and claims."""
