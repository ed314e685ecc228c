"""Two-level voxel grids: the kernels that build them and the structure that holds them."""
