"""One of each PCA learner."""

import matrix_online as mo
from tests.support.zoo.case import DIM, Case


class BatchesCase(Case):
    """Rounds of 20 rows, so that a sketch folds in every round after the first."""

    def stream(self, rounds, seed=0):
        return Case.stream(self, 20 * rounds, seed).reshape(rounds, 20, -1)


CASES = {
    "StreamingPCA": Case(lambda h: mo.StreamingPCA(DIM, rank=1), "rows", tunable=False),
    # Stored files fix this name. It is the learner with the other value of `forget`.
    "StreamingPCA-forget": Case(
        lambda h: mo.StreamingPCA(DIM, rank=1, forget=False), "rows", tunable=False
    ),
    "SketchedPCA": BatchesCase(
        lambda h: mo.SketchedPCA(DIM, rank=1, size=2),
        "rows",
        tunable=False,
        proved=False,
        has_regret=False,
        differentiable=False,
    ),
}
