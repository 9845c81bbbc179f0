from powerbench.cli.main import main

main()
