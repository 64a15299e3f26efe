import sys

from matrix_online._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
