from endostream.cli import main

main()
