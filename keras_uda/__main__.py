"""`python -m keras_uda`."""

from keras_uda.cli.main import main

main()
