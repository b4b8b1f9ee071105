# The tools are those of .venv, which `.ci/run` makes, so their versions are the ones pinned in pyproject.toml.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy --strict src
        language: system
        files: ^src/
        pass_filenames: false
      - id: reference
        name: generated reference pages
        entry: .venv/bin/python scripts/reference.py
        language: system
        files: ^(src/|scripts/reference\.py)
        pass_filenames: false
