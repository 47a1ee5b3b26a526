"""`python -m sharpfit`."""

from sharpfit.cli import main

if __name__ == "__main__":
    main()
