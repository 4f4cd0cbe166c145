from edgefr.cli.main import main

raise SystemExit(main())
