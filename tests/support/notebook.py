"""Execute code as a notebook does."""

import ast
import itertools
import linecache

CELL_NUMBERS = itertools.count()


def run_cells(*sources):
    """Execute cells as IPython does: one statement at a time, with the source in linecache."""
    namespace = {"__name__": "__main__"}
    for source in sources:
        filename = f"<cell-{next(CELL_NUMBERS)}>"
        linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
        for statement in ast.parse(source).body:
            exec(compile(ast.Module([statement], []), filename, "exec"), namespace)
    return namespace
