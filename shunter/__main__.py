from shunter.cli.main import main

raise SystemExit(main())
