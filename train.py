"""Train a classifier: `python train.py --method=jcl`. The same program as `keras-uda train`."""

import sys

from keras_uda.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
