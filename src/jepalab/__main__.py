from jepalab.cli import run

run()
