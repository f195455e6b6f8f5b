from shardprep.cli import main

main()
