"""What several notebooks, or the Dask workers that they start, need. The study itself is in the notebooks."""
