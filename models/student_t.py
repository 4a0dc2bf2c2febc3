"""A likelihood of one's own, from public names alone: Student-t cells, for odd values."""

import numpy as np
import torch
from common import Results, fit, parser, rms
from manifolds import smooth

from pyro_qep.parts import Likelihood


class StudentT(Likelihood):
    """y_nj ~ t(df, f_nj, scale). The base class does the rest by quadrature."""

    def __init__(self, df: float = 4.0) -> None:
        super().__init__()
        self.df, self.log_scale = df, torch.nn.Parameter(torch.tensor(-1.0))

    def law(self, f, rows):
        return torch.distributions.StudentT(self.df, f, self.log_scale.exp(), validate_args=False)


def main() -> None:
    arguments = parser(__doc__, seeds=3, data=False).parse_args()
    results = Results(arguments.out, "student_t")
    for seed in range(arguments.seeds):
        clean, generator = smooth(2, seed, 600, 12)[0], np.random.default_rng(seed)
        odd = 2 * generator.normal(size=clean.shape) * (generator.random(clean.shape) < 0.04)
        train, new = np.split(clean + odd, [400])
        for name, options in (("Student-t", {"likelihood": StudentT()}), ("Gaussian", {"q": 2})):
            lvm = fit(train, seed, n_components=2, n_inducing=40, **options)
            error = rms(lvm.inverse_transform(lvm.transform(new)) - clean[400:])
            results.add({"likelihood": name, "seed": seed, "error on new rows": error})
    results.summarise("likelihood")


if __name__ == "__main__":
    main()
