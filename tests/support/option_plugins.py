"""Plug-in sources that declare keys."""

from tests.support.project import RELEASE_0_1_0_DIRECTORY

TEXT = "task=text", f"task.path={RELEASE_0_1_0_DIRECTORY}/sums.txt"
SCALED = """
class Mine(FeedForward):
    def __init__(self, parts, kernel: int = 3, mode: str = "a", loud: bool = False):
        super().__init__(parts)
        self.kernel = kernel
    def forward(self, x, context):
        return super().forward(x, context) / self.kernel
"""
