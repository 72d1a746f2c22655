"""Every row, in the order of the table."""

from devtools.benchmark import combine, gpus, merge, ranks, scripts, upload
from devtools.benchmark.git import changes, checkout
from devtools.benchmark.suites import rows as suites

ROWS = [
    *suites.ROWS,
    *changes.ROWS,
    *checkout.ROWS,
    *gpus.ROWS,
    *scripts.ROWS,
    *ranks.ROWS,
    *combine.ROWS,
    *merge.ROWS,
    *upload.ROWS,
]
MEANS = [suites.PARALLEL_MEAN]
