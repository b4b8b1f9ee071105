from wheelfix._cli.main import run

run()
