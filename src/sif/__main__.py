from sif.cli.main import main

main()
