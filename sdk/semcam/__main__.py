"""`python -m semcam` is the `semcam` command."""

from semcam.cli.main import main

if __name__ == "__main__":
    main()
