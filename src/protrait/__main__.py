"""`python -m protrait`."""

from protrait.cli.main import main

raise SystemExit(main())
