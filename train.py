"""Train a classifier: `python train.py --method=jcl`. The same program as `keras-uda train`."""

import sys

if __name__ == "__main__":
    # Under this name the package waits for the flags before it loads a framework.
    sys.argv[:1] = ["keras-uda", "train"]
    from keras_uda.cli.main import main

    main()
