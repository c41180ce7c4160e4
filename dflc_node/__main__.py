from dflc_node.cli.main import main

main()
