"""Labelled sets of voxel grids."""
