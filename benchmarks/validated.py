"""``validate`` on default fits of 60 rows: mixing, CPU time, and SVI's error."""

import argparse
import time
import warnings

import numpy as np
from sklearn import datasets

from pyro_qep import QEPLVM, validate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="wine, iris, diabetes, or a CSV file of numbers with a header")
parser.add_argument("--gaps", type=float, default=0, help="the share of cells to hide")
parser.add_argument("--columns", type=int, help="of a file, how many to read")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
warnings.simplefilter("ignore")
if arguments.table.endswith(".csv"):
    table = np.genfromtxt(arguments.table, delimiter=",", skip_header=1)[:, : arguments.columns]
else:
    table = getattr(datasets, f"load_{arguments.table}")().data
generator = np.random.default_rng(arguments.seed)
table = generator.permutation(table)[:60]
table[generator.random(table.shape) < arguments.gaps] = np.nan
lvm = QEPLVM(random_state=arguments.seed, verbose=False).fit(table)
start = time.process_time()
result = validate(lvm, n_jobs=1, random_state=arguments.seed)
print(f"{lvm.noise_} noise, q = {lvm.q_:.2f}, {lvm.n_active_dims_} active axes")
print(f"{time.process_time() - start:.0f} s\n{result}")
