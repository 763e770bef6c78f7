from sif.cli.app import main

main()
