"""The console script, and `python -m wheelfix`."""

from wheelfix._frontend.cli.main import run

if __name__ == "__main__":
    run()
