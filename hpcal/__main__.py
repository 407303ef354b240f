from hpcal.cli import main

main(prog_name="hpcal")
