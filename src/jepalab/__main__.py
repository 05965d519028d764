from jepalab.cli import main

main()
