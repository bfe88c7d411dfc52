# Build from the checkout's root: conda env create --file environment.yml
name: mulligan
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - --requirement requirements.lock
      - --editable .
