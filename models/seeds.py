"""How far two seeds agree: the rank correlation of all distances between rows."""

from common import Results, fit, parser
from labelled import split
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr


def main() -> None:
    arguments = parser(__doc__, seeds=2).parse_args()
    results = Results(arguments.out, "seeds")
    for name in ("wine", "qPCR"):
        table = split(name, arguments.data, 0)[0][0]
        first, *others = (fit(table, seed) for seed in range(arguments.seeds))
        for seed, other in enumerate(others, 1):
            found = {
                part: spearmanr(pdist(getattr(first, part)), pdist(getattr(other, part))).statistic
                for part in ("embedding_", "map_")
            }
            results.add({"table": name, "seed": seed} | found)
    results.summarise("table")


if __name__ == "__main__":
    main()
