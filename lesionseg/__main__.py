from lesionseg.cli import main

raise SystemExit(main())
