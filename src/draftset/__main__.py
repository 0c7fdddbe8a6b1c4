from draftset.cli.app import main

main()
