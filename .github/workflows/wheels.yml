# Builds a wheel for each platform with its OpenMP runtime inside, and runs the tests on it. It publishes nothing.
name: wheels

on:
  pull_request:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version

      # conda-forge builds it for old versions of macOS, whereas Homebrew's would need the runner's version.
      - name: Install LLVM's OpenMP
        if: runner.os != 'Linux'
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-root-path: ${{ runner.temp }}/micromamba
          environment-name: openmp
          create-args: llvm-openmp
          init-shell: none
      - name: Set OpenMP_ROOT
        if: runner.os != 'Linux'
        env:
          PREFIX: ${{ runner.temp }}/micromamba/envs/openmp${{ runner.os == 'Windows' && '/Library' || '' }}
        run: echo "OpenMP_ROOT=$PREFIX" >> "$GITHUB_ENV"

      - name: Build the wheel
        run: |
          python -m pip install cibuildwheel==4.4.0
          python -m cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.os }}
          path: wheelhouse/*.whl

      - name: Run the tests on the wheel
        run: |
          wheels=(wheelhouse/*.whl)
          python -m pip install "${wheels[0]}[test]"
          python -m pytest -rs
