"""Online learning of rotations.

A round shows a unit vector x, the learner draws a rotation R, and a unit vector y follows. The
loss is 1 - y . E[Rx], and is passed to `step` as the pair `(x, y)`. `Pairs` adds weights,
several pairs a round, and a known motion between rounds.
"""

from matrix_online.rotations._adahedge import AdaHedge
from matrix_online.rotations._custom import Custom
from matrix_online.rotations._gradient_descent import GradientDescent
from matrix_online.rotations._hull import project_to_hull, sample_from_hull
from matrix_online.rotations._imu import imu_pairs
from matrix_online.rotations._lie_gradient import LieGradient
from matrix_online.rotations._minimax import Minimax
from matrix_online.rotations._pairs import Pairs
from matrix_online.rotations._squint import IProd, Squint
from matrix_online.rotations._tracking import Tracking
from matrix_online.rotations._wahba import best_rotation
from matrix_online.rotations._water_filling import WaterFilling
from matrix_online.rotations._worst_case import worst_case

__all__ = [
    "AdaHedge",
    "Custom",
    "GradientDescent",
    "IProd",
    "LieGradient",
    "Minimax",
    "Pairs",
    "Squint",
    "Tracking",
    "WaterFilling",
    "best_rotation",
    "imu_pairs",
    "project_to_hull",
    "sample_from_hull",
    "worst_case",
]
