from qtop_tui.cli import main

main()
