# From the repository root: conda env create -f environment.yml
# The packages are listed in pyproject.toml and pinned in constraints.txt, as for `make`.
name: mrcnn
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -c constraints.txt
      - -e .[dev]
