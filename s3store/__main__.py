"""`python -m s3store`."""

import sys

from s3store.cli import main

sys.exit(main())
